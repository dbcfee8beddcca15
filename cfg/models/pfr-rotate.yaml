# PFR-Rotate, on ResNet-50. pfr-rotate-n.yaml is small.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  l: [1.0, 1.00, 1024]
  n: [1.0, 0.25, 1024]

swa: 0.25 # the share of the epochs that goes to stochastic weight averaging; 0 turns it off

options:
  frozen_stride: 4 # the backbone keeps its weights up to this stride
  proposals: {l: 2000, n: 300} # an image or tile; no more objects than this can be found in one
  sampled: {l: 512, n: 64} # of them, in training
  bin_samples: {l: 2, n: 1} # along each side of a RoIAlign bin
  # The paper's additions to oriented-rcnn.yaml
  reassembly: true # FR-FPN
  as_lateral: true # the deepest levels see it too
  reshape: true # false leaves plain CARAFE
  turned_anchors: false # true is the paper's baseline, Rotated RPN
  rpn_attention: true # ATT-ORPN
  polarized: true # the polarized attention head
  sharpness: 15 # its η
  class_response: sharp # or plain, falling: the paper's equations 4, 2 and 3
  box_response: folded # or arched, inverse: its equations 5, 6 and 7

# [from, repeats, module, args]
backbone:
  # The small scale leaves out ResNet-18's last block, which would be a quarter of its training time.
  - [-1, 1, Timm, [
      {l: resnet50.a1_in1k, n: resnet18.a1_in1k},
      True,
      {l: {}, n: {layers: [2, 2, 2, 1], pretrained_strict: false}}
    ]]
  - [0, 1, Stage, [-4]] # 1: stride 4
  - [0, 1, Stage, [-3]] # 2
  - [0, 1, Stage, [-2]] # 3
  - [0, 1, Stage, [-1]] # 4

head:
  - [[1, 2, 3, 4], 1, FPN, [256, pool]] # 5: strides 4 to 64
  - [-1, 1, OrientedRCNN, [nc, 1024]]
