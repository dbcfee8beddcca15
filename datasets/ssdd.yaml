# SSDD, SAR ships (Zhang et al., Remote Sensing 2021). Apache-2.0.
# Layout: RBox_SSDD/voc_style's JPEGImages/, Annotations/ and ImageSets/Main/. Its test split serves as val.
source: https://github.com/TianwenZhang0825/Official-SSDD
path: SSDD # beside this file, or an absolute path
names: [ship]
