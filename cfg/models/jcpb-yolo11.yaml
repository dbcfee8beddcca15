# JCPB on the YOLO11 body, for yolo11*-obb.pt. jcpb-s-yolo11.yaml is this at scale s.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  n: [0.50, 0.25, 1024]
  s: [0.50, 0.50, 1024]
  m: [0.50, 1.00, 512]
  l: [1.00, 1.00, 512]
  x: [1.00, 1.50, 512]

angle_coder: avdm4 # or avdm, direct, csl, psc, pscd
end2end: false # true also trains an NMS-free branch, which nms=False selects

loss:
  box: log_iou # or iou, gwd, kld, kfiou, probiou
  # Angle terms, relative to the box loss; 0 turns one off
  code: 0.4
  shape_angle: 0.1
  unit_circle: 0.05 # for avdm only
  square_ratio: 1.1 # below this w/h, the shape-aware loss has period 90 degrees
  apbs: true
  apbs_alpha: 0.5
  apbs_beta: 5.0
  top_k: 10 # positive cells per object

options:
  quality: true # the box tower has a say in the scores
  second_look: true # the best boxes are corrected and rescored from features at their edges

# [from, repeats, module, args]
backbone:
  - [-1, 1, Conv, [64, 3, 2]] # 0
  - [-1, 1, Conv, [128, 3, 2]] # 1
  - [-1, 2, C3k2, [256, False, 0.25]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 2, C3k2, [512, False, 0.25]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 2, C3k2, [512, True]] # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 2, C3k2, [1024, True]] # 8
  - [-1, 1, SPPF, [1024, 5]] # 9
  - [-1, 2, C2PSA, [1024]] # 10: stride 32

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 11
  - [[-1, 6], 1, Concat, [1]] # 12
  - [-1, 2, C3k2, [512, False]] # 13
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 14
  - [[-1, 4], 1, Concat, [1]] # 15
  - [-1, 2, C3k2, [256, False]] # 16: stride 8
  - [-1, 1, Conv, [256, 3, 2]] # 17
  - [[-1, 13], 1, Concat, [1]] # 18
  - [-1, 2, C3k2, [512, False]] # 19: stride 16
  - [-1, 1, Conv, [512, 3, 2]] # 20
  - [[-1, 10], 1, Concat, [1]] # 21
  - [-1, 2, C3k2, [1024, True]] # 22: stride 32
  - [[16, 19, 22], 1, JCPB, [nc]] # 23
