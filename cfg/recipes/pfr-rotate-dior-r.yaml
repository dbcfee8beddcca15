# PFR-Rotate on DIOR-R: jcpb ablate recipe=pfr-rotate-dior-r data=datasets/dior-r.yaml
# For its HRSC2016 schedule (90.83 AP50), add variants=pfr-rotate epochs=52 lr0=0.0025 lr_steps=[27,37].
# The engine sums a batch's losses where the paper takes their mean, so lr0 is halved and weight_decay doubled.
train:
  imgsz: 800
  tile: 0
  epochs: 12
  lr_steps: [9, 11]
  warmup_epochs: 0.1
  degrees: 0.0
  <<: {mosaic: 0.0, translate: 0.0, scale: 0.0, hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0} # no other augmentation
  batch: 2
  nbs: 2
  freeze_norm: true
  optimizer: SGD
  lr0: 0.0005
  weight_decay: 0.001
val: {protocol: voc07, iou: 0.1, merge: false}

variants:
  oriented-rcnn: {model: oriented-rcnn.yaml} # the paper's own baseline is Rotated RPN, at 59.54
  without-swa: {model: pfr-rotate.yaml, edit: {swa: 0}, against: oriented-rcnn, paper: {AP50: 63.83}}
  pfr-rotate: # the paper doesn't say how many epochs it adds; its source for SWA adds 12
    model: pfr-rotate.yaml
    train: {epochs: 24, swa: 12}
    against: oriented-rcnn
    paper: {AP50: 64.49}
