# Table 7 of PFR-Rotate: jcpb ablate recipe=pfr-rotate-hrsc2016 data=datasets/hrsc2016.yaml
extends: pfr-rotate-dior-r
train: {epochs: 40, lr0: 0.0025, lr_steps: [27, 37], warmup_epochs: 1.6}

variants:
  rotated-rpn: {paper: {AP50: 79.08}}
  rotated-rpn-voc12: {val: {protocol: voc12}, against: rotated-rpn-voc12, paper: {AP50: 85.64}}
  pfr-rotate: &full
    edit: {options: {turned_anchors: false, reassembly: true, rpn_attention: true, polarized: true}}
    train: {epochs: 52, swa: 12}
    paper: {AP50: 90.83}
  pfr-rotate-voc12: {<<: *full, val: {protocol: voc12}, against: rotated-rpn-voc12, paper: {AP50: 97.35}}
