# APBS where it can act, on a set with many near-squares: jcpb ablate recipe=vhr10-apbs data=vhr10
# The loss is MMRotate's KLD, as in the paper. The runs fine-tune the DOTA weights, so that one core can do them.
train: {pretrained: yolo26n-obb.pt, imgsz: 224, tile: 0, epochs: 5, deterministic: false}
val: {merge: false}
seeds: [0, 1]

variants:
  kld-avdm:
    edit: {angle_coder: avdm, loss: {box: mmrotate_kld, code: 0, apbs: false}, options: &one {second_look: false}}
  kld-avdm-apbs:
    edit: {angle_coder: avdm, loss: {box: mmrotate_kld, code: 0}, options: *one}
    against: kld-avdm
