# Table 7 of the JCPB paper, on HRSC2016: jcpb ablate recipe=jcpb-hrsc2016 data=datasets/hrsc2016.yaml
# It doesn't state lr_steps, warm-up or weight decay; these are MMRotate's usual ones.
train:
  imgsz: 800
  tile: 0
  epochs: 72
  lr_steps: [48, 66]
  warmup_epochs: 1.6
  degrees: 180.0
  upright: 0.5 # half of the images are turned
  <<: {mosaic: 0.0, translate: 0.0, scale: 0.0, hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0} # no other augmentation
  batch: 2
  nbs: 2
  freeze_norm: true
  optimizer: AdamW
  lr0: 0.00005
  beta2: 0.99
  weight_decay: 0.05
  max_grad_norm: 70 # MMRotate's 35 on the mean of a batch
  train_on: [train, val]
  split: test
val: {protocol: voc07, iou: 0.1, merge: false}
edit: {loss: {shape_factor: 1}} # the paper fixes λ on this set

variants:
  retinanet-gwd:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 85.74, AP75: 62.27, mAP: 55.96}
  retinanet-gwd-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: retinanet-gwd
    paper: {AP50: 86.30, AP75: 69.70, mAP: 57.49}
  retinanet-gwd-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: retinanet-gwd
    paper: {AP50: 87.10, AP75: 69.10, mAP: 58.94}
  retinanet-kld:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 86.39, AP75: 62.90, mAP: 56.14}
  retinanet-kld-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: retinanet-kld
    paper: {AP50: 87.30, AP75: 70.80, mAP: 59.94}
  retinanet-kld-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: retinanet-kld
    paper: {AP50: 87.40, AP75: 71.60, mAP: 59.59}
  retinanet-kfiou:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 84.64, AP75: 61.38, mAP: 54.52}
  retinanet-kfiou-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: retinanet-kfiou
    paper: {AP50: 86.00, AP75: 69.40, mAP: 57.39}
  retinanet-kfiou-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: retinanet-kfiou
    paper: {AP50: 85.90, AP75: 70.40, mAP: 58.29}
  fcos-gwd:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 88.68, AP75: 74.63, mAP: 61.41}
  fcos-gwd-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: fcos-gwd
    paper: {AP50: 89.90, AP75: 78.30, mAP: 67.71}
  fcos-gwd-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: fcos-gwd
    paper: {AP50: 89.90, AP75: 78.50, mAP: 67.59}
  fcos-kld:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 89.16, AP75: 73.51, mAP: 61.18}
  fcos-kld-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: fcos-kld
    paper: {AP50: 90.00, AP75: 77.90, mAP: 66.95}
  fcos-kld-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: fcos-kld
    paper: {AP50: 90.00, AP75: 78.60, mAP: 67.49}
  fcos-kfiou:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 89.20, AP75: 75.10, mAP: 62.33}
  fcos-kfiou-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: fcos-kfiou
    paper: {AP50: 89.80, AP75: 77.50, mAP: 65.21}
  fcos-kfiou-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: fcos-kfiou
    paper: {AP50: 89.80, AP75: 78.00, mAP: 65.74}
