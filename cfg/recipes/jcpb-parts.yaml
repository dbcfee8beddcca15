# Tables 2 to 4 and 8 of the JCPB paper: jcpb ablate recipe=jcpb-parts data=datasets/dior-r.yaml
# avdm is table 2's ε = 1.1, table 3's β = 0, and table 4's shape-aware λ.
extends: jcpb-dior-r
model: retinanet-jcpb.yaml
edit: {loss: {box: mmrotate_kld, apbs: false}}

variants:
  baseline:
    edit: {angle_coder: direct, loss: {shape_angle: 0, unit_circle: 0}}
    paper: {AP50: 56.47, AP75: 34.4, mAP: 34.72}
  avdm:
    against: baseline
    paper: {AP50: 57.0, AP75: 35.5, mAP: 35.34}
  epsilon-0:
    edit: {loss: {square_ratio: 0}}
    against: avdm
    paper: {AP50: 56.9, AP75: 35.3, mAP: 34.95}
  epsilon-1.0:
    edit: {loss: {square_ratio: 1.0}}
    against: avdm
    paper: {AP50: 56.5, AP75: 35.1, mAP: 34.94}
  epsilon-1.2:
    edit: {loss: {square_ratio: 1.2}}
    against: avdm
    paper: {AP50: 55.8, AP75: 35.7, mAP: 35.28}
  epsilon-1.3:
    edit: {loss: {square_ratio: 1.3}}
    against: avdm
    paper: {AP50: 55.4, AP75: 34.7, mAP: 34.61}
  beta-2:
    edit: {loss: {apbs: true, apbs_beta: 2}}
    against: avdm
    paper: {AP50: 54.9, AP75: 35.2, mAP: 34.71}
  beta-3:
    edit: {loss: {apbs: true, apbs_beta: 3}}
    against: avdm
    paper: {AP50: 56.1, AP75: 36.2, mAP: 35.59}
  beta-4:
    edit: {loss: {apbs: true, apbs_beta: 4}}
    against: avdm
    paper: {AP50: 56.0, AP75: 36.0, mAP: 35.73}
  beta-5:
    edit: {loss: {apbs: true, apbs_beta: 5}}
    against: avdm
    paper: {AP50: 57.0, AP75: 36.5, mAP: 36.01}
  beta-6:
    edit: {loss: {apbs: true, apbs_beta: 6}}
    against: avdm
    paper: {AP50: 55.7, AP75: 35.7, mAP: 35.4}
  beta-7:
    edit: {loss: {apbs: true, apbs_beta: 7}}
    against: avdm
    paper: {AP50: 56.1, AP75: 35.8, mAP: 35.36}
  lambda-1.0:
    edit: {loss: {shape_factor: 1.0}}
    against: baseline
    paper: {AP50: 56.9, AP75: 35.2, mAP: 35.17}
  lambda-1.5:
    edit: {loss: {shape_factor: 1.5}}
    against: baseline
    paper: {AP50: 56.5, AP75: 35.4, mAP: 34.87}
  lambda-2.0:
    edit: {loss: {shape_factor: 2.0}}
    against: baseline
    paper: {AP50: 56.9, AP75: 35.5, mAP: 35.0}
  iou:
    edit: {angle_coder: direct, loss: {box: iou, shape_angle: 0, unit_circle: 0}}
    paper: {AP50: 56.3, AP75: 35.7, mAP: 35.75}
  iou-avdm:
    edit: {loss: {box: iou}}
    against: iou
    paper: {AP50: 56.6, AP75: 36.5, mAP: 36.46}
  iou-jcpb:
    edit: {loss: {box: iou, apbs: true}}
    against: iou
    paper: {AP50: 56.4, AP75: 36.4, mAP: 36.48}
