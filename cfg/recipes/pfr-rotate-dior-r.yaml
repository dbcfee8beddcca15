# Tables 1 to 5 of PFR-Rotate: jcpb ablate recipe=pfr-rotate-dior-r data=datasets/dior-r.yaml
# Left out, as the paper doesn't define them: table 1's SPP, CBAM and SE, and multi-scale.
# It gives no constant C for equations 6 and 7. Ours are −0.25 and 0.5, which make them 0 at full attention, as 5 is.
# Training sums a batch's losses where the paper takes their mean, so lr0 is halved and weight_decay doubled.
model: pfr-rotate.yaml
edit: {swa: 0, options: {turned_anchors: true, reassembly: false, rpn_attention: false, polarized: false}}
train:
  imgsz: 800
  tile: 0
  epochs: 12
  lr_steps: [9, 11]
  warmup_epochs: 0.1
  degrees: 0.0
  fliplr: 0.5 # half of the images are flipped
  flipud: 0.0
  <<: {mosaic: 0.0, translate: 0.0, scale: 0.0, hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0} # no other augmentation
  batch: 2
  nbs: 2
  freeze_norm: true
  optimizer: SGD
  lr0: 0.0005
  weight_decay: 0.001
  max_grad_norm: 70 # MMRotate's 35 on the mean
  train_on: [train, val]
  split: test
val: {protocol: voc07, iou: 0.1, merge: false}

against: rotated-rpn

variants:
  rotated-rpn: {paper: {AP50: 59.54}}
  carafe: {edit: {options: {reassembly: true, reshape: false}}, paper: {AP50: 62.90}}
  fr-fpn: {edit: {options: {reassembly: true}}, paper: {AP50: 63.03}}
  att-orpn: {edit: {options: {turned_anchors: false, rpn_attention: true}}, paper: {AP50: 62.36}}
  pa-head: {edit: {options: {polarized: true}}, paper: {AP50: 62.58}}
  pa-head-equation-2: {edit: {options: {polarized: true, class_response: plain}}, paper: {AP50: 61.38}}
  pa-head-equation-3: {edit: {options: {polarized: true, class_response: falling}}, paper: {AP50: 61.97}}
  pa-head-equations-2-6:
    edit: {options: {polarized: true, class_response: plain, box_response: arched}}
    paper: {AP50: 60.87}
  pa-head-equations-2-7:
    edit: {options: {polarized: true, class_response: plain, box_response: inverse}}
    paper: {AP50: 61.03}
  pa-head-equations-3-6:
    edit: {options: {polarized: true, class_response: falling, box_response: arched}}
    paper: {AP50: 61.52}
  pa-head-equations-3-7:
    edit: {options: {polarized: true, class_response: falling, box_response: inverse}}
    paper: {AP50: 61.59}
  pa-head-equations-4-6:
    edit: {options: {polarized: true, class_response: sharp, box_response: arched}}
    paper: {AP50: 61.7}
  pa-head-equations-4-7:
    edit: {options: {polarized: true, class_response: sharp, box_response: inverse}}
    paper: {AP50: 61.96}
  pa-head-eta-5: {edit: {options: {polarized: true, sharpness: 5}}, paper: {AP50: 62.13}}
  pa-head-eta-10: {edit: {options: {polarized: true, sharpness: 10}}, paper: {AP50: 62.37}}
  pa-head-eta-20: {edit: {options: {polarized: true, sharpness: 20}}, paper: {AP50: 62.55}}
  without-swa:
    edit: &all {options: {turned_anchors: false, reassembly: true, rpn_attention: true, polarized: true}}
    paper: {AP50: 63.83}
  pfr-rotate: # the paper doesn't say how many epochs it adds; its source for SWA adds 12
    edit: *all
    train: {epochs: 24, swa: 12}
    paper: {AP50: 64.49}
