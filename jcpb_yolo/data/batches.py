"""Examples as the batches that the losses and Ultralytics' plots take."""

from typing import Any

import numpy as np
import torch

from jcpb_yolo.data.objects import Example, Objects
from jcpb_yolo.imagery.channels import swap_red_and_blue

Batch = dict[str, Any]  # Ultralytics' layout: tensors, and the images' names
OBJECT_KEYS = ("bboxes", "cls", "batch_idx", "headings", "slack")
IGNORED_KEYS = ("ignored", "ignored_idx")


def collate(examples: list[Example]) -> Batch:
    """Images as 8-bit RGB; boxes with their lengths as shares of the image's sides."""
    height, width, channels = examples[0].image.shape
    images = _empty_images(len(examples), height, width, channels)
    for example, place in zip(examples, images.numpy(), strict=True):
        swap_red_and_blue(example.image, place)
    labels = collate_labels([example.objects for example in examples], width, height)
    return {"img": images.permute(0, 3, 1, 2), "im_file": [example.name for example in examples]} | labels


def collate_labels(objects: list[Objects], width: int, height: int) -> Batch:
    batch: Batch = {"cls": torch.from_numpy(np.concatenate([own.classes for own in objects])).float()[:, None]}
    for key, index_key, parts in (
        ("bboxes", "batch_idx", [own.boxes for own in objects]),
        ("ignored", "ignored_idx", [own.ignored for own in objects]),
    ):
        batch[key] = torch.from_numpy(np.concatenate(parts) / (width, height, width, height, 1)).float()
        batch[index_key] = torch.from_numpy(np.repeat(np.arange(len(parts)), [len(part) for part in parts])).float()
    for key in ("headings", "slack"):
        if parts := [values for own in objects if (values := getattr(own, key)) is not None]:
            batch[key] = torch.from_numpy(np.concatenate(parts)).float()
    return batch


def to_device(batch: Batch, device: torch.device) -> Batch:
    is_async = device.type == "cuda"
    return {
        key: value.to(device, non_blocking=is_async) if torch.is_tensor(value) else value
        for key, value in batch.items()
    }


def _empty_images(*shape: int) -> torch.Tensor:
    """In a loader's worker they are made in shared memory, which spares a copy on the way out."""
    images = torch.empty(shape, dtype=torch.uint8)
    return images.share_memory_() if torch.utils.data.get_worker_info() else images
