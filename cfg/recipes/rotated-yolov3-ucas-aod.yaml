# Table 3 of Rotated YOLOv3: jcpb ablate recipe=rotated-yolov3-ucas-aod data=datasets/ucas-aod-split.yaml
# The paper gives the input size but no schedule. This is YOLOv3's, with lr0 divided and weight_decay multiplied by the
# batch, as training sums a batch's losses.
model: rotated-yolov3.yaml
train:
  imgsz: 416
  tile: 0
  epochs: 270
  lr_steps: [216, 243]
  batch: 16
  optimizer: SGD
  lr0: 0.0000625
  weight_decay: 0.008
  max_grad_norm: 560 # 35 on the mean
  split: test
  mosaic: 0.0
  degrees: 0.0
val: {protocol: voc07, merge: false}

variants:
  plain: {edit: {keep_ratio: true, nms_rule: fixed, options: {angles: 1, second_coding: false}}}
  rotated-yolov3: {against: plain, paper: {AP50: 92.1}}
