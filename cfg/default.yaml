# Every key that is read, with its default. modes.yaml has the few that differ by mode.
# Keys that Ultralytics has keep its meaning, and its value unless a comment says "ours".

# Every mode
task: obb # always obb
mode: train # set by the command or method
model: # a .yaml, a .pt or an export
data: # a dataset's folder or YAML
cfg: # a YAML of keys, such as a run's args.yaml
imgsz: 640 # the network input's side, or [height, width]; a trained model has its own
batch: 16 # train: -1, or a share of the GPU's memory, chooses it; predict and val choose unless it is given
device: # cpu, 0, or 0,1
project: # results go to project/name; by default runs/obb/<mode>
name: # the results' folder in project
save_dir: # the results' folder itself
exist_ok: False # reuse that folder
resume: False # go on with an unfinished run or folder job
verbose: True # log each image or class
plots: True # draw plots and write report.html
compile: False # torch.compile, or its mode
channels_last: # the memory layout of tensors; unset chooses
quantize: # 16 or 8 bits
classes: # only these class numbers
single_cls: False # treat all classes as one
plugins: # .py files or modules to import first, for the model blocks that they register

# Scenes
tile: # side of a tile in source pixels; 0 never tiles; unset shows objects at the size that the model knows
gsd: # metres per pixel of the images, in place of what their georeference says
overlap: 0.2 # between tiles: a share of the tile if below 1, otherwise pixels
bands: # numbers from 1: red, green, blue and any others, or one for grey, or all; unset uses the model's, then the file's colour
stretch: # [low, high] values that become black and white, or 'scene' to measure each scene; unset uses the model's
rect: False # pad only up to a multiple of the stride
augment: False # add flipped and turned passes
scales: [1.0] # test-time zooms, such as [0.7, 1, 1.4]

# Boxes
conf: # the least score; in predict and track also {class: score}, best for training's thresholds, or val's metrics.json
iou: 0.3 # ours: NMS threshold; ships side by side overlap far less than this, duplicates far more
max_det: 10000 # ours: per image or tile; reaching it is reported
agnostic_nms: False # boxes suppress those of other classes too
nms: # True: NMS inside an export; False: the NMS-free branch
nms_rule: # fixed, or shape: a lower threshold for slender boxes that cross; unset uses the model's
merge: True # each kept box becomes the score-weighted mean of those that NMS drops in its favour

# Training: the run
epochs: 100 # passes over the train images
time: # hours, in place of epochs
patience: 100 # epochs without a better val score
pretrained: True # or the weights to start from
cls_remap: True # pretrained class rows follow their names
heading: # learn which way objects point, from each label's first edge: True, or a list of classes; unset is as the model
freeze: # the first rows, or a list of them
freeze_norm: False # keep the BatchNorm statistics of a timm backbone, as very small batches need
train_on: [train] # the splits to train on; with val among them, set split=test
fraction: 1.0 # of the train images, or their number
seed: 0 # of every random choice
deterministic: True # ask torch for repeatable algorithms
amp: True # or fp16, bf16, fp32
cuda_graph: True # on a GPU, replay each step and each prediction as a CUDA graph, if that agrees with eager code
workers: 8 # loader processes, on a GPU
cache: False # keep every decoded image in memory
val: True # after each epoch
save: True # checkpoints in train; drawn pictures and videos in predict and track, where the command turns it on
save_period: -1 # also keep a checkpoint every so many epochs

# Training: the optimiser and the loss, some of which the recipe sets unless you do
optimizer: auto # auto, SGD, MuSGD, Adam, AdamW, Adamax, NAdam, RAdam or RMSprop
lr0: 0.01 # the learning rate
lrf: 0.01 # the last rate, as a share of lr0
cos_lr: False # decay along a cosine, not a line
lr_steps: # the epochs after which the rate drops to a tenth, such as [8, 11], in place of a gradual decay
fresh_rate: 1.0 # how many times as fast as the rest the second look learns
class_rate: 3.0 # the same, under MuSGD, for a YOLO head's class tower
max_grad_norm: 10.0 # of a step's gradient, which is the sum over its images
momentum: 0.9 # ours: of the optimiser
beta2: 0.999 # of the Adam family
weight_decay: 0.0005 # for nbs images
warmup_epochs: 3.0 # over which the rate rises
warmup_momentum: 0.8 # at the start of the warm-up
warmup_bias_lr: 0.0 # ours: the biases' rate at the start of the warm-up
nbs: 16 # ours: one optimiser step per 16 images
swa: 0 # how many of the last epochs, or what share, go to stochastic weight averaging
box: 7.5 # the box loss's weight
cls: 0.5 # the class loss's weight
cls_pw: 0.0 # the power of the weights that favour rare classes
angle: 1.0 # the weight of the angle and heading losses

# Training: augmentation
degrees: 180.0 # ours: ± turn; seen from above, objects point anywhere
flipud: 0.5 # ours: the share of views that are flipped vertically
fliplr: 0.5 # the share of views that are mirrored
upright: 0.0 # the share of views that are neither turned nor flipped vertically
as_is: 0.0 # once mosaic has ended, the share of views that are not turned or flipped at all, and zoomed less
translate: 0.1 # ± shift, as a share of the view
scale: 0.5 # ± zoom, or [least, most]
shear: 0.0 # ± degrees
multi_scale: 0.0 # ± share by which a batch's size varies
mosaic: 1.0 # the share of views that are made of four images
close_mosaic: 10 # the last epochs, without mosaic
mixup: 0.0 # the share of views that are blended with another
hsv_h: 0.015 # ± hue, as a share of the circle
hsv_s: 0.7 # ± saturation
hsv_v: 0.4 # ± brightness
bgr: 0.0 # the share of views with red and blue swapped
augmentations: # pixel-level albumentations transforms, such as [Blur, {CLAHE: {p: 0.1}}]
keep_ratio: True # False resizes whole images to a square, and the model then predicts that way
antialias: False # shrink images by averaging areas, not bilinearly; the model then predicts that way

# Validation
split: val # the one that is scored
protocol: coco # how val matches and averages: coco, voc07 (also called dota) or voc12
class_map: # pairs the dataset's class names with the model's where they differ, as {airplane: plane}
predictions: # a folder of any detector's Task1 or YOLO txt files, scored without a model

# Predicting and tracking
source: # an image, video, folder, glob, list file, camera index, URL or array
vid_stride: 1 # use every nth frame
stream_buffer: False # keep every frame of a live source
tracker: botsort.yaml # ours: or bytetrack.yaml, or your own file
show: False # in a window
show_boxes: True # draw boxes
show_labels: True # draw class names
show_conf: True # draw scores
line_width: # in pixels; unset suits the image
save_frames: False # each drawn frame of a video too
save_txt: False # YOLO-OBB text files
save_conf: False # with the scores
save_crop: False # each object's pixels, turned upright
save_json: False # predictions.json
save_csv: False # predictions.csv, one row a box
save_dota: False # DOTA Task1 and Task2 files
save_geojson: False # a map layer for each georeferenced scene
save_html: False # a page for each image, to pan, zoom and count in
length: # keep only objects of [least, most] metres in length
width: # the same, for their width

# A survey
layer: # one .gpkg, .geojson or .parquet file for all rasters, with neighbours joined
aoi: # a vector file of polygons: only they are looked at, and counts.csv has each one's objects
fuse: # True joins all rasters that touch, False none; unset keeps two visits to one place apart

# A flight
lines: # a GeoJSON or LabelMe file of lines, in a frame's pixels, at which to count
zones: # the same for polygons, with entries, exits and dwell times
control_points: # a CSV of x,y,east,north or x,y,lon,lat, in place of gsd
drawn_on: 1 # the number of the frame that lines, zones, control points and gsd belong to

# Export
format: onnx # ours: or engine, ncnn, openvino, torchscript
dynamic: False # any batch and size
simplify: True # fold constants in the ONNX graph
opset: # 17 for ONNX
workspace: # GB, for building a TensorRT engine
uint8: False # the input is 8-bit BGR (batch, height, width, 3), and the graph does the rest
nms_candidates: # with nms=True: the most boxes over conf, per image, that enter NMS; unset is a third of the cells
nms_depth: 8 # with nms=True: the longest chain of suppressions that is followed
