"""COCO JSON: one file for many images, with polygons in `segmentation`."""

from pathlib import Path
from typing import Any

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import polygon_area
from jcpb_yolo.labels.annotations import Annotation, Report, Sample, Shape
from jcpb_yolo.labels.formats.documents import Node, stated_size
from jcpb_yolo.labels.formats.values import collect, difficulty, number, points, polygon, rectangle

KEYS = {"images", "annotations", "categories"}


def read(root: Node, report: Report) -> list[Annotation]:
    def by_id(key: str, read_one: Any) -> dict[str, Any]:
        table: dict[str, Any] = {}

        def add(node: Node) -> None:
            if (identifier := _identifier(node, "id")) in table:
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
        image, category = (_identifier(node, key) for key in ("image_id", "category_id"))
        if image not in images or category not in categories:
            raise InputError(f"{f'category_id {category}' if image in images else f'image_id {image}'} is not listed")
        difficult = max(difficulty(node.get(key)) for key in ("iscrowd", "ignore", "difficult"))
        images[image].shapes.append(Shape(_outline(node), categories[category], difficult, node.where))

    collect(root.items("annotations"), read_object, report)
    return list(images.values())


def _identifier(node: Node, key: str) -> str:
    value = node.need(key, int | float | str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _outline(node: Node) -> np.ndarray:
    parts = node.get("segmentation")
    if isinstance(parts, list) and any(parts):
        parts = parts if isinstance(parts[0], list) else [parts]
        return polygon(np.concatenate([points(part) for part in parts]))
    if parts and isinstance(parts, dict) and not node.get("iscrowd"):
        raise InputError("its segmentation is a run-length mask; export polygons")
    box = node.need("bbox", list)
    if len(box) != 4:
        raise InputError(f"bbox has {len(box)} values, whose angle has no agreed meaning; put corners in segmentation")
    x, y, width, height = map(number, box)
    degrees = number(Node(node.get("attributes", {}), node.where).get("rotation", 0), "rotation")  # CVAT's
    return rectangle(x, y, x + width, y + height, np.radians(degrees))


def to_json(samples: list[Sample], names: list[str], image_folder: Path) -> dict[str, Any]:
    images, objects = [], list[dict[str, Any]]()
    for image_id, sample in enumerate(samples, 1):
        name, (width, height) = sample.image.relative_to(image_folder).as_posix(), sample.size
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
