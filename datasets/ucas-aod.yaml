# UCAS-AOD (Zhu et al., ICIP 2015). Research use.
# Layout: CAR/ and PLANE/, each with P0001.png and P0001.txt. There is no official split, so training holds one out.
source: https://github.com/ming71/UCAS-AOD-benchmark
path: UCAS_AOD # beside this file, or an absolute path
names: [car, plane]
