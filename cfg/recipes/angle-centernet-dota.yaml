# The tables of the angle-attention CenterNet: jcpb ablate recipe=angle-centernet-dota data=datasets/dota-1.0.yaml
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
  max_grad_norm: 1.0e+9 # CenterNet clips nothing
  # RandAugment's operations: the geometric ones by our own warp, which keeps boxes right
  mosaic: 0.0
  degrees: 30.0
  shear: 10.0
  augmentations:
    - {AutoContrast: {p: 0.15}, Equalize: {p: 0.15}, Posterize: {p: 0.15}, Solarize: {p: 0.15}}
    - {Sharpen: {p: 0.15}, ColorJitter: {p: 0.4}}
val: {protocol: voc07, merge: false}
edit: {options: {excitation: false, fusion: false, angle_attention: false}}
against: plain

variants:
  plain: {paper: {AP50: 63.7}}
  method-2: {edit: {options: {coding: two_offsets}}, paper: {AP50: 59.3}}
  method-3: {edit: {options: {coding: upright_and_angle}}}
  method-4: {edit: {options: {coding: sides_and_angle}}}
  angle-attention: {edit: {options: {angle_attention: true}}, paper: {AP50 gain: 0.5}} # 0.4 to 0.5, by backbone
  excitation: {edit: {options: {excitation: true}}, paper: {AP50 gain: 2.3}}
  fusion: {edit: {options: {fusion: true}}, paper: {AP50 gain: 1.2}}
  angle-centernet: {edit: {options: {excitation: true, fusion: true, angle_attention: true}}, paper: {AP50: 68.5}}
