"""Writing a dataset into a new folder, as YOLO-OBB, DOTA or COCO."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import yaml

from jcpb_yolo.config import choose
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import Dataset
from jcpb_yolo.labels.formats import coco, dota, yolo
from jcpb_yolo.runtime import LOGGER

# Where each format keeps a split's images and labels.
_FOLDERS = {
    "yolo": ("images/{}", "labels/{}"),
    "dota": ("{}/images", "{}/labelTxt"),
    "coco": ("images/{}", "annotations"),
}


def require_empty(out: str | Path) -> None:
    folder = Path(out).expanduser()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"out={out} exists and is not empty; nothing is ever written over")


class DatasetWriter:
    def __init__(self, dataset: Dataset, to: str, out: str | Path) -> None:
        self.dataset = dataset
        self.out = Path(out).expanduser().absolute()
        self.format = choose("to", to, {name: name for name in _FOLDERS})
        require_empty(out)
        for sample in (sample for samples in dataset.splits.values() for sample in samples):
            if sample.ground is not None:
                raise InputError(
                    f"{sample.image} is only partly labelled, which {to} can't say. Train on it as it is; or if the "
                    "rest holds no objects, write 'unlabelled: background' in the dataset's YAML"
                )
        # A YAML may name image folders outside its root.
        folders = {sample.image.parent for samples in dataset.splits.values() for sample in samples}
        folders |= {dataset.root} if folders else set()
        target = self.out.resolve()
        if inside := [folder for folder in folders if target.is_relative_to(folder.resolve())]:
            raise InputError(f"out={out} lies inside the dataset at {min(inside)}, which would hold every image twice")

    def image_folder(self, split: str) -> Path:
        return self._folder(split, 0)

    def image_paths(self, split: str) -> list[Path]:
        """Where each image of the split belongs: below the new image folder, in the same subfolders as before."""
        images = [sample.image for sample in self.dataset.splits[split]]
        root = os.path.commonpath([image.parent for image in images])
        return [self.image_folder(split) / image.relative_to(root) for image in images]

    def write_labels(self, split: str, samples: Iterable[Sample]) -> None:
        """The labels of `samples`, whose images lie in the new folder."""
        samples = list(samples)
        names = self.dataset.names
        images = self.image_folder(split)
        if split in self.dataset.unlabelled:
            return
        flags = np.concatenate([[], *(sample.slack > 0 for sample in samples)])
        if flags.any() and not flags.all():
            raise InputError(
                f"{split} mixes upright and oriented labels, which a copy can't tell apart; see `jcpb label`"
            )
        if self.format == "coco":
            write_file(self._folder(split, 1) / f"{split}.json", json.dumps(coco.to_json(samples, names, images)))
            return
        if self.format == "yolo" and (lost := sum(int((sample.difficult > 0).sum()) for sample in samples)):
            LOGGER.warning(f"YOLO-OBB has no 'difficult', so {lost} such boxes in {split} become ordinary ones.")
        stems = Counter(sample.image.with_suffix("") for sample in samples)
        for sample in samples:
            name = sample.image.relative_to(images)
            stem = name if stems[sample.image.with_suffix("")] > 1 else name.with_suffix("")  # a.jpg beside a.png
            if self.format == "yolo":
                text = yolo.to_text(sample.corners, sample.classes, sample.size)
            else:
                text = dota.to_text(sample.corners, [names[index] for index in sample.classes], sample.difficult)
            write_file(self._folder(split, 1) / f"{stem}.txt", text)

    def write_description(self, comment: str = "") -> Path:
        content = {split: _FOLDERS[self.format][0].format(split) for split in self.dataset.splits}
        if "val" not in content and self.dataset.has("test"):  # it serves as val here, and stock yolo needs the key
            content["val"] = content.pop("test")
        names = {"names": dict(enumerate(self.dataset.names))}
        channels = {"channels": self.dataset.channels} if self.dataset.channels != 3 else {}
        text = yaml.safe_dump(content | channels | names, sort_keys=False, allow_unicode=True)
        write_file(self.out / "data.yaml", f"# {comment}\n{text}" if comment else text)
        return self.out / "data.yaml"

    def _folder(self, split: str, kind: int) -> Path:
        return self.out / _FOLDERS[self.format][kind].format(split)
