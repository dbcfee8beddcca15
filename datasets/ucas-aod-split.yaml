# ucas-aod.yaml, split as in the Rotated YOLOv3 paper: a half, a sixth and a third.
source: https://github.com/ming71/UCAS-AOD-benchmark
path: UCAS_AOD
shares: [3, 1, 2]
names: [car, plane]
