"""Pairing a dataset's classes with a model's."""

import numpy as np

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.runtime import LOGGER


def renumber_classes(
    samples: list[Sample], own: list[str], model_names: list[str], class_map: dict[str, str] | None = None
) -> list[Sample]:
    """`samples` with a model's class numbers. Classes pair up by name or `class_map`; by number only if unnamed."""
    index_of = {name_key(name): index for index, name in enumerate(model_names)}
    for name, model_name in (class_map or {}).items():
        if name_key(name) not in map(name_key, own) or name_key(model_name) not in index_of:
            raise InputError(f"class_map: '{name}: {model_name}' must pair one of {own} with one of {model_names}")
    renamed = {name_key(name): model_name for name, model_name in (class_map or {}).items()}
    mapping = np.array([index_of.get(name_key(renamed.get(name_key(name), name)), -1) for name in own], dtype=int)
    unknown = [name for name, index in zip(own, mapping, strict=True) if index < 0]
    if len(unknown) == len(own):
        if (_are_unnamed(own) and len(own) <= len(model_names)) or (
            _are_unnamed(model_names) and len(own) == len(model_names)
        ):
            return samples
        raise InputError(
            f"the dataset's classes {own} have nothing in common with the model's {model_names}; "
            f'pair them as class_map="{{{own[0]}: {model_names[0]}}}"'
        )
    if unknown:
        LOGGER.warning(f"Not scored, because the model has no such class (class_map= pairs them): {', '.join(unknown)}")
    return [sample.keep(mapping[sample.classes] >= 0, mapping[sample.classes]) for sample in samples]


def _are_unnamed(names: list[str]) -> bool:
    return names == [str(index) for index in range(len(names))]
