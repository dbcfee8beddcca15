# Oriented R-CNN with relation mining, on ResNet-50. relation-rcnn-n.yaml is small.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  l: [1.0, 1.00, 1024]
  n: [1.0, 0.25, 1024]

options:
  frozen_stride: 4 # the backbone keeps its weights up to this stride
  proposals: {l: 2000, n: 300} # an image or tile; no more objects than this can be found in one
  sampled: {l: 512, n: 64} # of them, in training
  bin_samples: {l: 2, n: 1} # along each side of a RoIAlign bin
  # The paper's additions to oriented-rcnn.yaml
  relations: true
  cross_attention: true
  attention_mask: true # false attends to all regions
  graph_loss: 0.1 # its weight; 0 turns it off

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
