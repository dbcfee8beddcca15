# Table 1 of the JCPB paper, the weights of its angle terms: jcpb ablate recipe=jcpb-angle-weights data=datasets/hrsc2016.yaml
extends: jcpb-hrsc2016
model: retinanet-jcpb.yaml
edit: {loss: {box: mmrotate_kld, apbs: false}}

variants:
  circle-0.05-angle-0.05:
    edit: {loss: {unit_circle: 0.05, shape_angle: 0.05}}
    paper: {AP50: 86.2, AP75: 70.6, mAP: 58.39}
  circle-0.05-angle-0.1:
    edit: {loss: {unit_circle: 0.05, shape_angle: 0.1}}
    paper: {AP50: 87.3, AP75: 70.8, mAP: 59.94}
  circle-0.05-angle-0.15:
    edit: {loss: {unit_circle: 0.05, shape_angle: 0.15}}
    paper: {AP50: 86.5, AP75: 70.4, mAP: 58.52}
  circle-0.05-angle-0.2:
    edit: {loss: {unit_circle: 0.05, shape_angle: 0.2}}
    paper: {AP50: 86.1, AP75: 70.5, mAP: 57.6}
  circle-0.1-angle-0.1:
    edit: {loss: {unit_circle: 0.1, shape_angle: 0.1}}
    paper: {AP50: 86.7, AP75: 71.6, mAP: 59.4}
  circle-0.15-angle-0.1:
    edit: {loss: {unit_circle: 0.15, shape_angle: 0.1}}
    paper: {AP50: 86.2, AP75: 69.9, mAP: 57.29}
  circle-0-angle-0.1:
    edit: {loss: {unit_circle: 0, shape_angle: 0.1}}
    paper: {AP50: 86.9, AP75: 71.5, mAP: 57.81}
  circle-0.05-angle-0:
    edit: {loss: {unit_circle: 0.05, shape_angle: 0}}
    paper: {AP50: 86.9, AP75: 71.0, mAP: 58.97}
