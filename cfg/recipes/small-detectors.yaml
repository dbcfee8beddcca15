# The small scales, with and without their papers' additions: jcpb ablate recipe=small-detectors data=hrsc
train:
  imgsz: 192
  tile: 0 # whole images, as in the papers
  epochs: 12
  batch: 8
  nbs: 8
  warmup_epochs: 0.5
  close_mosaic: 2
  upright: 0
  as_is: 0
  degrees: 0.0 # as in the papers
  flipud: 0.0
  scale: 0.3
  deterministic: false
  optimizer: AdamW # for all: left to choose, jcpb-n alone would get MuSGD

variants:
  oriented-rcnn: {model: oriented-rcnn-n.yaml}
  rotated-yolov3: {model: rotated-yolov3-n.yaml, against: rotated-yolov3-plain}
  angle-centernet: {model: angle-centernet-n.yaml, against: angle-centernet-plain}
  rotated-rpn:
    model: pfr-rotate-n.yaml
    edit: {swa: 0, options: {turned_anchors: true, reassembly: false, rpn_attention: false, polarized: false}}
  pfr-rotate: {model: pfr-rotate-n.yaml, against: rotated-rpn}
  relation-rcnn: {model: relation-rcnn-n.yaml, against: oriented-rcnn}
  rotated-yolov3-plain:
    model: rotated-yolov3-n.yaml
    edit: {keep_ratio: true, nms_rule: fixed, options: {angles: 1, second_coding: false}}
  angle-centernet-plain:
    model: angle-centernet-n.yaml
    edit: {options: {excitation: false, fusion: false, angle_attention: false}}
  jcpb-n: {model: jcpb-n.yaml}
