# RetinaNet with JCPB, as in its paper: ResNet-50. retinanet-jcpb-swin.yaml has Swin-T, and retinanet-jcpb-n.yaml is small.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  l: [1.0, 1.00, 1024]
  swin: [1.0, 1.00, 1024]
  n: [0.5, 0.25, 1024]

angle_coder: avdm # or direct, csl, psc, pscd

loss: # the paper's baseline is angle_coder: direct, both angle weights 0 and apbs: false
  box: kld # or gwd, kfiou, probiou, iou; the paper has mmrotate_kld, mmrotate_gwd and mmrotate_kfiou
  code: 0 # not in the paper; csl, psc and pscd learn from it, so give them 0.2
  shape_angle: 0.1
  unit_circle: 0.05
  apbs: true

options:
  frozen_stride: {l: 4, swin: 0, n: 4} # the backbone keeps its weights up to this stride

# [from, repeats, module, args]
backbone:
  # The small scale leaves out ResNet-18's last block, which would be a quarter of its training time.
  - [-1, 1, Timm, [
      {l: resnet50.a1_in1k, swin: swin_tiny_patch4_window7_224.ms_in1k, n: resnet18.a1_in1k},
      True,
      {l: {}, swin: {}, n: {layers: [2, 2, 2, 1], pretrained_strict: false}}
    ]]
  - [0, 1, Stage, [-3]] # 1: stride 8
  - [0, 1, Stage, [-2]] # 2
  - [0, 1, Stage, [-1]] # 3

head:
  - [[1, 2, 3], 1, FPN, [256, input]] # 4: strides 8 to 128
  - [-1, 4, RetinaNet, [nc]]
