# Tables 5 and 9 of the JCPB paper, on DOTA: jcpb ablate recipe=jcpb-dota data=datasets/dota-1.0.yaml
# This trains on train and scores val. The paper's figures are from the test server, after training on both.
# It doesn't state lr_steps, warm-up or weight decay; these are MMRotate's usual ones.
train:
  imgsz: 1024
  tile: 1024
  overlap: 200
  epochs: 12
  lr_steps: [8, 11]
  warmup_epochs: 0.05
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
val: {protocol: voc07, iou: 0.1, merge: false, overlap: 200}

variants:
  retinanet-gwd:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 72.14, AP75: 42.85, mAP: 42.73}
  retinanet-gwd-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: retinanet-gwd
    paper: {AP50: 72.56, AP75: 45.94, mAP: 43.88}
  retinanet-gwd-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: retinanet-gwd
    paper: {AP50: 71.97, AP75: 47.25, mAP: 44.33}
  retinanet-kld:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 72.68, AP75: 42.61, mAP: 42.41}
  retinanet-kld-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: retinanet-kld
    paper: {AP50: 72.80, AP75: 44.65, mAP: 43.37}
  retinanet-kld-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: retinanet-kld
    paper: {AP50: 72.13, AP75: 45.61, mAP: 43.45}
  retinanet-kfiou:
    model: retinanet-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 71.59, AP75: 37.31, mAP: 39.68}
  retinanet-kfiou-avdm:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: retinanet-kfiou
    paper: {AP50: 71.34, AP75: 41.01, mAP: 41.03}
  retinanet-kfiou-jcpb:
    model: retinanet-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: retinanet-kfiou
    paper: {AP50: 71.03, AP75: 42.30, mAP: 41.40}
  fcos-gwd:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_gwd, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 71.99, AP75: 44.42, mAP: 43.32}
  fcos-gwd-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd, apbs: false}}
    against: fcos-gwd
    paper: {AP50: 72.51, AP75: 45.21, mAP: 43.91}
  fcos-gwd-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_gwd}}
    against: fcos-gwd
    paper: {AP50: 73.05, AP75: 44.55, mAP: 44.11}
  fcos-kld:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 71.41, AP75: 41.71, mAP: 41.41}
  fcos-kld-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    against: fcos-kld
    paper: {AP50: 73.17, AP75: 43.50, mAP: 42.90}
  fcos-kld-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: fcos-kld
    paper: {AP50: 73.78, AP75: 44.25, mAP: 43.74}
  fcos-kfiou:
    model: fcos-jcpb.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kfiou, shape_angle: 0, unit_circle: 0, apbs: false}}
    paper: {AP50: 72.23, AP75: 36.08, mAP: 40.06}
  fcos-kfiou-avdm:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou, apbs: false}}
    against: fcos-kfiou
    paper: {AP50: 72.77, AP75: 39.48, mAP: 40.68}
  fcos-kfiou-jcpb:
    model: fcos-jcpb.yaml
    edit: {loss: {box: mmrotate_kfiou}}
    against: fcos-kfiou
    paper: {AP50: 72.77, AP75: 40.90, mAP: 41.33}
  fcos-kld-jcpb-swin:
    model: fcos-jcpb-swin.yaml
    edit: {loss: {box: mmrotate_kld}}
    against: fcos-kld-jcpb
    paper: {AP50: 74.71}
