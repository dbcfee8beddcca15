# jcpb-n against stock yolo26n-obb, at a size for one core: jcpb ablate recipe=versus-stock-ssdd data=ssdd
train: {imgsz: 256, epochs: 20}
seeds: [0, 1]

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
  jcpb-n-stock-augmentation: {train: {degrees: 0.0, flipud: 0.0}, seeds: 0, against: stock-own-augmentation}
