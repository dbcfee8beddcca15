# DIOR-R (Cheng et al., TGRS 2022). Research use.
# Layout: JPEGImages-trainval/, JPEGImages-test/, Annotations/Oriented Bounding Boxes/*.xml, ImageSets/Main/*.txt.
source: https://gcheng-nwpu.github.io/#Datasets
path: DIOR # beside this file, or an absolute path
labels: Oriented Bounding Boxes
names: [airplane, airport, baseballfield, basketballcourt, bridge, chimney, expressway-service-area,
  expressway-toll-station, dam, golffield, groundtrackfield, harbor, overpass, ship, stadium, storagetank,
  tenniscourt, trainstation, vehicle, windmill]
