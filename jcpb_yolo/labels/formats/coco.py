"""COCO JSON: one file for many images, with polygons in `segmentation`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.geometry import polygon_area
from jcpb_yolo.labels.annotations import Annotation, Report, Sample, Shape
from jcpb_yolo.labels.formats.documents import Node, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.rotation import nested_fields, refuse_unread_rotation
from jcpb_yolo.labels.formats.values import collect, difficulty, number, points, polygon, rectangle

NAME = "COCO"


def recognises(file: LabelFile) -> bool:
    return file.has_keys("images", "annotations", "categories") and not isinstance(file.json.get("images"), dict)


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root = file.json

    def by_id(key: str, read_one: Callable[[Node], object]) -> Document:
        table: dict[str, object] = {}

        def add(node: Node) -> None:
            if (identifier := node.identifier("id")) in table:
                raise InputError(f"the id {identifier} is used twice")
            table[identifier] = read_one(node)

        collect(root.items(key), add, report)
        return table

    categories = by_id("categories", lambda node: str(node.need("name", str | int)))
    names = list(categories.values())
    images = by_id(
        "images",
        lambda node: Annotation(
            [], node.need("file_name", str), stated_size(node.get("width"), node.get("height")), names=names
        ),
    )

    def read_object(node: Node) -> None:
        image, category = (node.identifier(key) for key in ("image_id", "category_id"))
        if image not in images or category not in categories:
            raise InputError(f"{f'category_id {category}' if image in images else f'image_id {image}'} is not listed")
        # CVAT, which always writes attributes, sets iscrowd on every mask only to say that it is one.
        is_cvat_mask = isinstance(node.get("segmentation"), dict) and node.get("attributes") is not None
        flags = ("ignore", "difficult") if is_cvat_mask else ("iscrowd", "ignore", "difficult")
        difficult = max(difficulty(node.get(key)) for key in flags)
        outline = _outline(node)
        is_upright = node.get("segmentation", []) in ([], [[]], [[0]]) and "rotation" not in node.get("attributes", {})
        images[image].shapes.append(Shape(outline, categories[category], difficult, node.where, is_upright))

    collect(root.items("annotations"), read_object, report)
    return list(images.values())


def _outline(node: Node) -> np.ndarray:
    parts = node.get("segmentation")
    if isinstance(parts, list) and parts:
        parts = parts if isinstance(parts[0], list) else [parts]
        if outlines := [points(part) for part in parts if part not in ([], [0])]:  # converters write placeholders
            return polygon(np.concatenate(outlines))
    if parts and isinstance(parts, dict):
        return _mask_outline(Node(parts, node.where))
    box = node.need("bbox", list)
    if len(box) != 4:
        raise InputError(f"bbox has {len(box)} values, whose angle has no agreed meaning; put corners in segmentation")
    x, y, width, height = map(number, box)
    degrees = number(Node(node.get("attributes", {}), node.where).get("rotation", 0), "rotation")  # CVAT's
    if "rotation" not in node.get("attributes", {}):
        refuse_unread_rotation(nested_fields(node.value))
    return rectangle(x, y, x + width, y + height, np.radians(degrees))


def _mask_outline(mask: Node) -> np.ndarray:
    """The corners of the pixels at which a run-length mask's runs start and stop. Runs go down the columns."""
    counts = mask.get("counts")
    size = mask.need("size", list)
    if not isinstance(counts, list):
        raise InputError("its segmentation is a compressed run-length mask; export polygons")
    ends = np.cumsum([number(count, "run length") for count in counts])
    height = number(size[0] if size else None, "mask height")
    first = ends[:-1:2]
    last = ends[1::2] - 1
    first, last = first[last >= first], last[last >= first]
    if not len(first) or height < 1:
        raise InputError("its mask is empty")
    wraps = first // height != last // height  # such a run also reaches the bottom and the top
    turns = [(first // height + 1)[wraps] * height - 1, (last // height)[wraps] * height]
    pixels = np.stack(np.divmod(np.concatenate([first, last, *turns]), height), -1)
    return (pixels[:, None] + [[0, 0], [1, 0], [1, 1], [0, 1]]).reshape(-1, 2)


def to_json(samples: list[Sample], names: list[str], image_folder: Path) -> Document:
    images = []
    objects: list[dict[str, object]] = []
    for image_id, sample in enumerate(samples, 1):
        name = sample.image.relative_to(image_folder).as_posix()
        (width, height) = sample.size
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for corners, category, flag in zip(sample.corners.round(3), sample.classes, sample.difficult, strict=True):
            objects.append(
                {
                    "id": len(objects) + 1,
                    "image_id": image_id,
                    "category_id": int(category) + 1,
                    "segmentation": [corners.ravel().tolist()],
                    "bbox": np.append(corners.min(0), np.ptp(corners, axis=0)).round(3).tolist(),
                    "area": round(float(polygon_area(corners)), 3),
                    "iscrowd": 0,
                    "difficult": int(flag),
                }
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}
