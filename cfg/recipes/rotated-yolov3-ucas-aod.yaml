# Rotated YOLOv3: jcpb ablate recipe=rotated-yolov3-ucas-aod data=datasets/ucas-aod.yaml
# The paper's AP50 is 92.1 on UCAS-AOD and 38.2 on DOTA (add tile=1024). It gives the input size but no schedule;
# this is YOLOv3's, with lr0 divided and weight_decay multiplied by the batch, as the engine sums a batch's losses.
model: rotated-yolov3.yaml
train:
  imgsz: 416
  epochs: 270
  lr_steps: [216, 243]
  batch: 16
  optimizer: SGD
  lr0: 0.0000625
  weight_decay: 0.008
  mosaic: 0.0
  degrees: 0.0
val: {protocol: voc07, merge: false}

variants:
  plain: {edit: {keep_ratio: true, nms_rule: fixed, options: {angles: 1, second_coding: false}}}
  rotated-yolov3: {against: plain}
