# DOTA 1.5 (Xia et al., CVPR 2018; the 1.0 images, with small objects labelled too). Academic use only.
# Layout: {train,val}/images/*.png and {train,val}/labelTxt-v1.5/**/*.txt. Whole scenes; they are tiled as needed.
source: https://captain-whu.github.io/DOTA/dataset.html
path: DOTA # beside this file, or an absolute path
train: train/images
val: val/images
test: test/images # optional; it has no public labels
labels: labelTxt-v1.5
names: [plane, ship, storage-tank, baseball-diamond, tennis-court, basketball-court, ground-track-field, harbor, bridge,
  large-vehicle, small-vehicle, helicopter, roundabout, soccer-ball-field, swimming-pool, container-crane]
