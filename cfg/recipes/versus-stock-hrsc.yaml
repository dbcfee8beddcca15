# jcpb-n against stock yolo26n-obb, at a size for one core: jcpb ablate recipe=versus-stock-hrsc data=hrsc
train: {imgsz: 192, epochs: 20, close_mosaic: 4, warmup_epochs: 2, deterministic: false}
seeds: [0, 1, 2]

variants:
  stock: {model: yolo26n-obb.yaml, val: {merge: false}}
  stock-merged: {model: yolo26n-obb.yaml, against: stock} # the same weights, with our merging
  stock-own-augmentation:
    model: yolo26n-obb.yaml
    train: {degrees: 0.0, flipud: 0.0}
    val: {merge: false}
    seeds: 0
    against: stock
  jcpb-n-unmerged: {val: {merge: false}, against: stock}
  jcpb-n: {against: stock}
