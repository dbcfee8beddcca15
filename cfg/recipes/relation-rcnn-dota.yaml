# Tables 1 and 2 of relation mining: jcpb ablate recipe=relation-rcnn-dota data=datasets/dota-1.0.yaml
# It gives no schedule, so this is Oriented R-CNN's, with lr0 halved and weight_decay doubled for a summed batch loss.
model: relation-rcnn.yaml
against: oriented-rcnn
train:
  imgsz: 1024
  tile: 1024
  overlap: 200
  epochs: 12
  lr_steps: [8, 11]
  warmup_epochs: 0.05
  degrees: 0.0
  <<: {mosaic: 0.0, translate: 0.0, scale: 0.0, hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0} # no other augmentation
  batch: 2
  nbs: 2
  freeze_norm: true
  optimizer: SGD
  lr0: 0.0025
  weight_decay: 0.0002
  max_grad_norm: 70 # MMRotate's 35 on the mean
val: {protocol: voc07, iou: 0.1, merge: false, overlap: 200}

variants:
  oriented-rcnn: {model: oriented-rcnn.yaml}
  graphs: {edit: {options: {cross_attention: false, graph_loss: 0}}}
  graphs-cross-attention: {edit: {options: {attention_mask: false, graph_loss: 0}}}
  relation-rcnn: {paper: {AP50 gain: 1.53}}
