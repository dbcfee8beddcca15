"""Formats that are known and not read, so that a refusal can name them."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import is_number

_VEDAI_COLUMNS = 14


def refuse_if_known(file: LabelFile) -> None:
    suffix = file.path.suffix.lower()
    if suffix == ".json" and file.has_keys("items", "categories"):
        raise InputError(f"{file.path} is Datumaro's format, which is not read; export it as CVAT for images, or COCO")
    if suffix == ".json" and file.has_keys("size", "objects", "tags"):
        raise InputError(f"{file.path} is Supervisely's format, which is not read; export it as COCO")
    fields = file.first_fields if suffix == ".txt" else []
    if len(fields) == _VEDAI_COLUMNS and all(map(is_number, fields)) and {*fields[4:6]} <= {"0", "1"}:
        raise InputError(
            f"{file.path} is VEDAI's format, which is not read; write its corners as DOTA or YOLO-OBB rows"
        )
