# hrsc2016.yaml, with carrier, warcraft, merchant ship and submarine.
source: https://www.kaggle.com/datasets/guofeng/hrsc2016
path: HRSC2016
level: 2
