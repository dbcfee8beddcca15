"""A file that the formats look at in turn. It is parsed once, when the first of them asks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jcpb_yolo.labels.formats.documents import Element, Node, read_json, read_root_tag, read_xml
from jcpb_yolo.labels.formats.rows import FEWEST_FIELDS, Row, iterate_rows, read_label_text


@dataclass
class LabelFile:
    path: Path
    hrsc_level: int = 1
    among_icdar: bool = False  # other files of its dataset are plainly ICDAR's
    class_field: str | None = None  # of a map layer

    @cached_property
    def text(self) -> str:
        return read_label_text(self.path)

    @cached_property
    def rows(self) -> list[Row]:
        return list(iterate_rows(self.path, self.text))

    @cached_property
    def first_fields(self) -> list[str]:
        """Of the first row that is long enough to hold a box."""
        return next((row.fields for row in iterate_rows(self.path, self.text) if len(row.fields) >= FEWEST_FIELDS), [])

    @cached_property
    def root_tag(self) -> str:
        return read_root_tag(self.path)

    @cached_property
    def xml(self) -> Element:
        return read_xml(self.path)

    @cached_property
    def json(self) -> Node:
        return read_json(self.path)

    def has_keys(self, *keys: str) -> bool:
        return isinstance(self.json.value, dict) and self.json.value.keys() >= set(keys)
