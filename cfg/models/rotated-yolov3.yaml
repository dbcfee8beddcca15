# Rotated YOLOv3, on DarkNet-53. rotated-yolov3-n.yaml is small.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  l: [1.0, 1.00, 1024]
  n: [0.5, 0.25, 1024]

activation: nn.LeakyReLU(0.1)
angle_coder: direct # of the turn from the anchor

loss:
  box: iou
  code: 1.0
  shape_angle: 0
  apbs: false

# The paper's additions are these two and the last two options.
keep_ratio: false # images are resized to a square, and angles converted; true pads instead
nms_rule: shape # or fixed

options:
  frozen_stride: {l: 0, n: 4} # the backbone keeps its weights up to this stride
  angles: 3 # of each anchor shape; 1 is upright anchors
  second_coding: true # used in training only

# [from, repeats, module, args]
backbone:
  # The small scale leaves out ResNet-18's last block, which would be a quarter of its training time.
  - [-1, 1, Timm, [
      {l: darknet53.c2ns_in1k, n: resnet18.a1_in1k},
      True,
      {l: {}, n: {layers: [2, 2, 2, 1], pretrained_strict: false}}
    ]]
  - [0, 1, Stage, [-3]] # 1: stride 8
  - [0, 1, Stage, [-2]] # 2
  - [0, 1, Stage, [-1]] # 3

head:
  - [3, 1, Conv, [512, 1]] # 4
  - [-1, 2, Bottleneck, [512, False, 1, [3, 1], 2]] # 5
  - [-1, 1, Conv, [1024, 3]] # 6: stride 32
  - [5, 1, Conv, [256, 1]] # 7
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 8
  - [[-1, 2], 1, Concat, [1]] # 9
  - [-1, 1, Conv, [256, 1]] # 10
  - [-1, 2, Bottleneck, [256, False, 1, [3, 1], 2]] # 11
  - [-1, 1, Conv, [512, 3]] # 12: stride 16
  - [11, 1, Conv, [128, 1]] # 13
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 14
  - [[-1, 1], 1, Concat, [1]] # 15
  - [-1, 1, Conv, [128, 1]] # 16
  - [-1, 2, Bottleneck, [128, False, 1, [3, 1], 2]] # 17
  - [-1, 1, Conv, [256, 3]] # 18: stride 8
  - [[18, 12, 6], 1, RotatedYolo, [nc]]
