# Relation mining on DOTA, where the paper gains 1.53 AP50: jcpb ablate recipe=relation-rcnn-dota data=datasets/dota-1.0.yaml
# It gives no schedule, so this is Oriented R-CNN's, with lr0 halved and weight_decay doubled for a summed batch loss.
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
val: {protocol: voc07, iou: 0.1, merge: false, overlap: 200}

variants:
  oriented-rcnn: {model: oriented-rcnn.yaml}
  without-graph-loss: {model: relation-rcnn.yaml, edit: {options: {graph_loss: 0}}, against: oriented-rcnn}
  relation-rcnn: {model: relation-rcnn.yaml, against: oriented-rcnn}
