# CenterNet with angle-sensitive spatial attention, on ResNet-101. angle-centernet-n.yaml is small.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  l: [1.0, 1.000, 1024]
  n: [1.0, 0.125, 1024]

angle_coder: direct # of the angle map, which only steers attention

loss:
  box: iou # on the decoded box, unless plain_l1
  code: 0.2 # the L1 loss on the angle map
  shape_angle: 0
  apbs: false

options:
  frozen_stride: 4 # the backbone keeps its weights up to this stride
  upright: false # true gives the enclosing upright boxes instead
  coding: four_offsets # the paper's method 1; 2 to 4 are two_offsets, upright_and_angle and sides_and_angle
  plain_l1: {l: true, n: false} # the paper's losses; false learns boxes around the peak too, and by their IoU
  # The paper's additions
  excitation: true # squeeze-and-excitation on each level
  fusion: true # false upsamples the deepest level alone
  angle_attention: true

# [from, repeats, module, args]
backbone:
  # The small scale leaves out ResNet-18's last block, which would be a quarter of its training time.
  - [-1, 1, Timm, [
      {l: resnet101.a1_in1k, n: resnet18.a1_in1k},
      True,
      {l: {}, n: {layers: [2, 2, 2, 1], pretrained_strict: false}}
    ]]
  - [0, 1, Stage, [-4]] # 1: stride 4
  - [0, 1, Stage, [-3]] # 2
  - [0, 1, Stage, [-2]] # 3
  - [0, 1, Stage, [-1]] # 4

head:
  - [[1, 2, 3, 4], 1, SqueezeFusion, [384]] # 5: stride 4
  - [[-1], 1, AngleCenterNet, [nc, 256]]
