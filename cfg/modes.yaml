# Where a mode's defaults differ from default.yaml's.
train: {conf: 0.01}
val: {conf: 0.01, rect: True}
predict: {conf: 0.25, rect: True, batch: 1, save: False}
track: {conf: 0.1, rect: True, batch: 1, save: False}
export: {conf: 0.25, batch: 1, max_det: 3000}
