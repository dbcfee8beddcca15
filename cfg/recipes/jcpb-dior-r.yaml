# Table 6 of the JCPB paper, on DIOR-R: jcpb ablate recipe=jcpb-dior-r data=datasets/dior-r.yaml
# It doesn't state lr_steps, warm-up or weight decay; these are MMRotate's usual ones.
train:
  imgsz: 800
  tile: 0
  epochs: 12
  lr_steps: [8, 11]
  warmup_epochs: 0.1
  degrees: 0.0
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

variants:
  retinanet-gwd:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 56.48, AP75: 35.49, mAP: 35.61}
  retinanet-gwd-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: retinanet-gwd
    paper: {AP50: 56.20, AP75: 36.40, mAP: 36.05}
  retinanet-gwd-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: retinanet-gwd
    paper: {AP50: 56.10, AP75: 37.10, mAP: 36.50}
  retinanet-kld:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 56.47, AP75: 34.40, mAP: 34.72}
  retinanet-kld-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: retinanet-kld
    paper: {AP50: 57.00, AP75: 35.50, mAP: 35.34}
  retinanet-kld-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: retinanet-kld
    paper: {AP50: 57.00, AP75: 36.50, mAP: 36.01}
  retinanet-kfiou:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 58.74, AP75: 31.13, mAP: 32.86}
  retinanet-kfiou-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: retinanet-kfiou
    paper: {AP50: 59.60, AP75: 33.50, mAP: 34.09}
  retinanet-kfiou-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: retinanet-kfiou
    paper: {AP50: 59.60, AP75: 33.90, mAP: 34.25}
  fcos-gwd:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 62.05, AP75: 39.40, mAP: 38.81}
  fcos-gwd-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: fcos-gwd
    paper: {AP50: 63.00, AP75: 40.70, mAP: 39.85}
  fcos-gwd-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: fcos-gwd
    paper: {AP50: 62.70, AP75: 41.00, mAP: 39.92}
  fcos-kld:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 61.42, AP75: 38.15, mAP: 37.67}
  fcos-kld-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: fcos-kld
    paper: {AP50: 63.40, AP75: 39.10, mAP: 38.62}
  fcos-kld-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: fcos-kld
    paper: {AP50: 63.20, AP75: 40.00, mAP: 38.87}
  fcos-kfiou:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 61.90, AP75: 34.90, mAP: 35.80}
  fcos-kfiou-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: fcos-kfiou
    paper: {AP50: 62.80, AP75: 36.50, mAP: 37.24}
  fcos-kfiou-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: fcos-kfiou
    paper: {AP50: 63.10, AP75: 38.10, mAP: 37.84}
