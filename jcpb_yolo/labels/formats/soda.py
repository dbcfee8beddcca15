"""SODA-A's JSON, one file per image."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import SLIVER, Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Node, stated_size
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, points, polygon

NAME = "SODA-A"
_IGNORED = "ignore"  # the category of regions that were left unlabelled
# By category id, for files that list none.
_CATEGORIES = "airplane helicopter small-vehicle large-vehicle ship container storage-tank swimming-pool windmill"


def recognises(file: LabelFile) -> bool:
    return file.has_keys("images", "annotations") and isinstance(file.json.get("images"), dict)


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root = file.json
    image = file.json.get("images")
    listed = collect(root.items("categories"), lambda node: (node.identifier("id"), node.need("name", str)), report)
    categories = dict(listed) or {str(index): name for index, name in enumerate([*_CATEGORIES.split(), _IGNORED])}
    names = [name for name in categories.values() if name != _IGNORED]

    def read_object(node: Node) -> Shape:
        outline = polygon(points(node.need("poly", list)))
        category = node.identifier("category_id")
        if category not in categories:
            raise InputError(f"category_id {category} is not listed")
        if categories[category] == _IGNORED:
            return Shape(outline, 0, SLIVER, node.where)
        return Shape(outline, categories[category], 0, node.where)

    shapes = collect(root.items("annotations"), read_object, report)
    return [Annotation(shapes, size=stated_size(image.get("width"), image.get("height")), names=names)]
