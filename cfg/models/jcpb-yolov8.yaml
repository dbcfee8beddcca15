# JCPB on the YOLOv8 body, for yolov8*-obb.pt. jcpb-s-yolov8.yaml is this at scale s.
nc: 15 # training takes the number from the dataset

scales: # [depth, width, max_channels]
  n: [0.33, 0.25, 1024]
  s: [0.33, 0.50, 1024]
  m: [0.67, 0.75, 768]
  l: [1.00, 1.00, 512]
  x: [1.00, 1.25, 512]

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
  - [-1, 3, C2f, [128, True]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 6, C2f, [256, True]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 6, C2f, [512, True]] # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 3, C2f, [1024, True]] # 8
  - [-1, 1, SPPF, [1024, 5]] # 9: stride 32

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 10
  - [[-1, 6], 1, Concat, [1]] # 11
  - [-1, 3, C2f, [512]] # 12
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 13
  - [[-1, 4], 1, Concat, [1]] # 14
  - [-1, 3, C2f, [256]] # 15: stride 8
  - [-1, 1, Conv, [256, 3, 2]] # 16
  - [[-1, 12], 1, Concat, [1]] # 17
  - [-1, 3, C2f, [512]] # 18: stride 16
  - [-1, 1, Conv, [512, 3, 2]] # 19
  - [[-1, 9], 1, Concat, [1]] # 20
  - [-1, 3, C2f, [1024]] # 21: stride 32
  - [[15, 18, 21], 1, JCPB, [nc]] # 22
