# Table 2 of Rotated YOLOv3, on the 16 classes of DOTA 1.5: jcpb ablate recipe=rotated-yolov3-dota data=datasets/dota-1.5.yaml
extends: rotated-yolov3-ucas-aod
train: {tile: 1024, split: val}

variants:
  plain: {edit: {keep_ratio: true, nms_rule: fixed, options: {angles: 1, second_coding: false}}}
  rotated-yolov3: {against: plain, paper: {AP50: 38.2}}
