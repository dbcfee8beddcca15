# HRSC2016 (Liu et al., ICPRAM 2017). Research use.
# Layout: FullDataSet/AllImages/*.bmp, FullDataSet/Annotations/*.xml, ImageSets/{train,val,test}.txt.
source: https://www.kaggle.com/datasets/guofeng/hrsc2016
path: HRSC2016 # beside this file, or an absolute path
level: 1 # 1: ship. 2: carrier, warcraft, merchant ship, submarine. 3: the 26 types too
