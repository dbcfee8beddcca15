# DOTA 2.0 (Ding et al., TPAMI 2021; the 1.0 images and more). Academic use only.
# Layout: {train,val}/images/*.png and {train,val}/labelTxt-v2.0/**/*.txt. Whole scenes; they are tiled as needed.
source: https://captain-whu.github.io/DOTA/dataset.html
path: DOTA # beside this file, or an absolute path
train: train/images
val: val/images
test: test/images # optional; it has no public labels
labels: labelTxt-v2.0
names: [plane, ship, storage-tank, baseball-diamond, tennis-court, basketball-court, ground-track-field, harbor, bridge,
  large-vehicle, small-vehicle, helicopter, roundabout, soccer-ball-field, swimming-pool, container-crane, airport, helipad]
