"""XML and JSON as nodes that know where they stand, so that every error can name its place."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, NamedTuple

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, read_bytes, read_text
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.labels.formats.values import number

if TYPE_CHECKING:
    from lxml import etree

MOST_XML_MEGABYTES = 256
MOST_JSON_MEGABYTES = 1024
MOST_OBJECTS = 3_000_000
_XML_OPTIONS: Document = {"resolve_entities": False, "no_network": True, "remove_comments": True}


class Element(NamedTuple):
    """An XML element. Tags compare in lower case."""

    node: "etree._Element"
    path: Path

    @property
    def tag(self) -> str:
        return self.node.tag.rpartition("}")[2].lower()

    @property
    def where(self) -> str:
        return f"{self.path}:{self.node.sourceline}"

    def children(self, tag: str | None = None) -> list["Element"]:
        _require_few(len(self.node), self.where)
        elements = (Element(node, self.path) for node in self.node if isinstance(node.tag, str))
        return [element for element in elements if tag in {None, element.tag}]

    def child(self, tag: str) -> "Element | None":
        return next(iter(self.children(tag)), None)

    def descendants(self, tag: str) -> Iterator["Element"]:
        for child in self.children():
            yield from [child] if child.tag == tag else child.descendants(tag)

    def get(self, key: str) -> str:
        """The attribute or the child's text called `key`; empty if there is none."""
        if key in self.node.attrib:
            return self.node.attrib[key].strip()
        child = self.child(key)
        return (child.node.text or "").strip() if child else ""

    def text(self, key: str) -> str:
        if not (value := self.get(key)):
            raise InputError(f"<{self.tag}> has no {key}")
        return value

    def numbers(self, *keys: str) -> list[float]:
        return [number(self.text(key), key) for key in keys]


class Node(NamedTuple):
    """A JSON value. JSON is often one long line, so its place is a path of keys."""

    value: Any
    where: str

    def get(self, key: str, default: object = None) -> Any:
        if not isinstance(self.value, dict):
            raise InputError(f"expected an object with '{key}'")
        return default if self.value.get(key) is None else self.value[key]

    def need(self, key: str, kind: type | UnionType) -> Any:
        if not isinstance(value := self.get(key), kind) or value == "":
            raise InputError(f"'{key}' is missing" if value in (None, "") else f"'{key}' can't be {value!r:.40}")
        return value

    def identifier(self, key: str) -> str:
        """An id as text: 7, 7.0 and "7" are the same."""
        value = self.need(key, int | float | str)
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

    def items(self, key: str) -> list["Node"]:
        if not isinstance(values := self.get(key, []), list):
            raise InputError(f"{self.where}: '{key}' must be a list")
        _require_few(len(values), self.where)
        return [Node(value, f"{self.where}: {key}[{index}]") for index, value in enumerate(values)]


def read_xml(path: Path) -> Element:
    from lxml import etree

    with _parsing(path) as source:
        return Element(etree.parse(source, etree.XMLParser(**_XML_OPTIONS)).getroot(), path)


def read_root_tag(path: Path) -> str:
    from lxml import etree

    with _parsing(path) as source:
        return Element(next(etree.iterparse(source, ["start"], **_XML_OPTIONS))[1], path).tag


def stream_children(path: Path) -> Iterator[Element]:
    """The root's children, each freed after its turn: a whole tree takes twenty times its file's size."""
    from lxml import etree

    with _parsing(path) as source:
        for _, node in etree.iterparse(source, **_XML_OPTIONS):
            if (parent := node.getparent()) is not None and parent.getparent() is None:
                yield Element(node, path)
                node.clear()


@contextmanager
def _parsing(path: Path) -> Iterator[io.BytesIO]:
    from lxml import etree

    try:
        yield io.BytesIO(read_bytes(path, MOST_XML_MEGABYTES).lstrip(b" \t\r\n"))
    except etree.XMLSyntaxError as error:  # libxml2 also refuses nesting over 256 deep, and entities that multiply
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError from None
        raise InputError(f"{path}:{error.lineno or 1}: not valid XML: {error.msg}") from None


def read_json(path: Path) -> Node:
    return parse_json(read_text(path, MOST_JSON_MEGABYTES), path)


def parse_json(text: str, path: Path, line: int | None = None) -> Node:
    """A whole file's text, or that of one `line`."""
    try:
        return Node(json.loads(text), f"{path}:{line}" if line else str(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line or error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: its JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}: not valid JSON: a number has thousands of digits") from None


def _require_few(count: int, where: str) -> None:
    if count > MOST_OBJECTS:
        raise InputError(f"{where}: it lists {count:,} entries; the limit for one file is {MOST_OBJECTS:,}")


def xml_size(root: Element) -> Size | None:
    size = root.child("size")
    return stated_size(size.get("width"), size.get("height")) if size else None


def stated_size(width: object, height: object) -> Size | None:
    """The image size that a file states; tools write 0 or nothing when they don't know it."""
    try:
        size = round(number(width)), round(number(height))
    except InputError:
        return None
    return size if min(size) > 0 else None
