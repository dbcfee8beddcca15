"""Stock Ultralytics, in a process that never imports this package: python stock.py train|val '{"model": ...}'"""

import json
import sys
from pathlib import Path

import torch
from ultralytics import YOLO


def train(model, **settings):
    stock = YOLO(model)
    # Stock's own memory layout on a GPU. It changes no arithmetic, and saves a CPU a third of the time.
    stock.add_callback("on_train_start", lambda trainer: trainer.model.to(memory_format=torch.channels_last))
    stock.train(**settings)


def val(model, folders):
    """Write the boxes that `yolo val` scores, for each dataset, into its folder."""
    for data, folder in folders.items():
        Path(folder, "labels").mkdir(parents=True)
        YOLO(model).val(data=data, save_txt=True, save_conf=True, plots=False, save_dir=folder)


if __name__ == "__main__":
    {"train": train, "val": val}[sys.argv[1]](**json.loads(sys.argv[2]))
