# Defaults. Every key of Ultralytics' default.yaml is accepted too, with its meaning and, unless listed here, its value.

# Ultralytics' keys, with values that suit overhead imagery and exact IoU
iou: 0.3 # NMS threshold; ships side by side overlap far less than this, duplicates far more
max_det: 10000 # per image or tile; reaching it is reported
degrees: 180.0 # seen from above, objects point anywhere
flipud: 0.5
nbs: 16 # one optimiser step per 16 images
momentum: 0.9
warmup_bias_lr: 0.0
format: onnx
tracker: botsort.yaml

# Our keys
plugins: # .py files or modules to import first, for the model blocks that they register
augmentations: # pixel-level albumentations transforms, such as [Blur, {CLAHE: {p: 0.1}}]
keep_ratio: True # train: False resizes whole images to a square, and the model then predicts that way
lr_steps: # train: the epochs after which the rate drops to a tenth, such as [8, 11], in place of a gradual decay
beta2: 0.999 # train: of the Adam family
swa: 0 # train: how many of the last epochs, or what share, go to stochastic weight averaging
freeze_norm: False # train: keep the BatchNorm statistics of a timm backbone, as very small batches need
nms_rule: # fixed, or shape: a lower threshold for slender boxes that cross; unset uses the model's
merge: True # each kept box becomes the score-weighted mean of those that NMS drops in its favour
tile: # side of a tile in source pixels; 0 never tiles; unset shows objects at the size that the model knows
gsd: # metres per pixel of the images, in place of what their georeference says
overlap: 0.2 # between tiles: a share of the tile if below 1, otherwise pixels
bands: # red, green and blue as band numbers from 1, or one band for grey; unset uses the model's, then the file's
stretch: # [low, high] values that become black and white, or 'scene' to measure each scene; unset uses the model's
scales: [1.0] # test-time zooms, such as [0.7, 1, 1.4]; augment=True adds flips and quarter turns
protocol: coco # how val matches and averages: coco, voc07 (also called dota) or voc12
class_map: # val: pairs the dataset's class names with the model's where they differ, as {airplane: plane}
predictions: # val: a folder of any detector's Task1 or YOLO txt files, scored without a model
nms_candidates: # export nms=True: the most boxes over conf, per image, that enter NMS; unset is a third of the cells
nms_depth: 8 # export nms=True: the longest chain of suppressions that is followed
uint8: False # export: the input is 8-bit BGR (batch, height, width, 3), and the graph does the rest
save_csv: False # predictions.csv, one row a box
save_dota: False # DOTA Task1 and Task2 files
save_geojson: False # a map layer for each georeferenced scene

# Our training keys that the recipe (docs/training.md) sets unless you do; these values turn each off
upright: 0.0 # the share of views that are neither turned nor flipped vertically
as_is: 0.0 # once mosaic has ended, the share of views that are not turned or flipped at all, and zoomed less
antialias: False # shrink images by averaging areas, not bilinearly; the model then predicts that way
fresh_rate: 1.0 # how many times as fast as the rest the second look learns
