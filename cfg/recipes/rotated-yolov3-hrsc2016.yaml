# Table 1 of Rotated YOLOv3: jcpb ablate recipe=rotated-yolov3-hrsc2016 data=datasets/hrsc2016.yaml
# For its other two class levels, give data=datasets/hrsc2016-level2.yaml or -level3.yaml, each with its own name=.
extends: rotated-yolov3-ucas-aod
train: {train_on: [train, val]}

variants:
  plain: {edit: {keep_ratio: true, nms_rule: fixed, options: {angles: 1, second_coding: false}}}
  rotated-yolov3: {against: plain}
