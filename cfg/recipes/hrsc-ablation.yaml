# JCPB's parts at a size for one core: jcpb ablate recipe=hrsc-ablation data=hrsc
# The paper's figures are for ResNet-50 at 800 px and 72 epochs, on the official split.
train: {imgsz: 192, tile: 0, epochs: 13, close_mosaic: 2, warmup_epochs: 1, deterministic: false, upright: 0, as_is: 0}
val: {merge: false}
seeds: [0, 1]

variants:
  fcos-kld:
    model: fcos-jcpb-n.yaml
    edit: {angle_coder: direct, loss: {box: mmrotate_kld, shape_angle: 0, unit_circle: 0, apbs: false}}
    train: &fcos {epochs: 8, batch: 8, nbs: 8, close_mosaic: 1, warmup_epochs: 0.5}
    paper: {AP50: 89.16, AP75: 73.51, mAP: 61.18}
  fcos-kld-avdm:
    model: fcos-jcpb-n.yaml
    edit: {loss: {box: mmrotate_kld, apbs: false}}
    train: *fcos
    against: fcos-kld
    paper: {AP50: 90.0, AP75: 77.9, mAP: 66.95}
  fcos-kld-avdm-apbs:
    model: fcos-jcpb-n.yaml
    edit: {loss: {box: mmrotate_kld}}
    train: *fcos
    against: fcos-kld
    paper: {AP50: 90.0, AP75: 78.6, mAP: 67.49}
  yolo-plain:
    edit: {angle_coder: direct, loss: {code: 0, shape_angle: 0, unit_circle: 0, apbs: false}, options: &one {second_look: false}}
  yolo-avdm:
    edit: {angle_coder: avdm, loss: {code: 0, apbs: false}, options: *one}
    against: yolo-plain
  yolo-avdm-apbs:
    edit: {angle_coder: avdm, loss: {code: 0}, options: *one}
    against: yolo-plain
  yolo-code: # with our loss on the code, which the paper lacks
    edit: {angle_coder: avdm, options: *one}
    against: yolo-plain
  yolo-code-off-circle:
    edit: {angle_coder: avdm, loss: {unit_circle: 0}, options: *one}
    against: yolo-plain
  yolo-default: # avdm4, which has no unit-circle loss
    edit: {options: *one}
    against: yolo-plain
  yolo-kld:
    edit: {loss: {box: kld}, options: *one}
    against: yolo-default
  yolo-kld-reweighted: # the box loss 2.7 times as strong, and the angle terms as they were
    edit: {loss: {box: kld}, options: *one}
    train: {box: 20, angle: 0.375}
    against: yolo-default
