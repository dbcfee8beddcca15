# The angle-attention CenterNet on DOTA: jcpb ablate recipe=angle-centernet-dota data=datasets/dota-1.0.yaml
# The paper gives 600 px tiles and RandAugment, but no schedule; this is CenterNet's own.
model: angle-centernet.yaml
train:
  imgsz: 608
  tile: 600
  epochs: 140
  lr_steps: [90, 120]
  batch: 32
  nbs: 32
  optimizer: Adam
  lr0: 0.000125
  weight_decay: 0.0
  # RandAugment's operations: the geometric ones by our own warp, which keeps boxes right
  mosaic: 0.0
  degrees: 30.0
  shear: 10.0
  augmentations:
    - {AutoContrast: {p: 0.15}, Equalize: {p: 0.15}, Posterize: {p: 0.15}, Solarize: {p: 0.15}}
    - {Sharpen: {p: 0.15}, ColorJitter: {p: 0.4}}
val: {protocol: voc07}

variants:
  plain: {edit: {options: {excitation: false, fusion: false, angle_attention: false}}, paper: {AP50: 63.7}}
  angle-centernet: {against: plain, paper: {AP50: 68.5}}
