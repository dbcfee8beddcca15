# hrsc2016.yaml, with 26 types of ship.
source: https://www.kaggle.com/datasets/guofeng/hrsc2016
path: HRSC2016
level: 3
