"""Label formats, one module each. A file's content decides its format, so nothing has to be declared."""

from typing import Protocol

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report
from jcpb_yolo.labels.formats import (
    coco,
    cvat,
    dota,
    fair1m,
    geojson,
    hrsc,
    icdar,
    label_studio,
    labelme,
    ndjson,
    soda,
    ucas,
    vector,
    visdrone,
    voc,
    xview,
    yolo,
)
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.unread import refuse_if_known
from jcpb_yolo.labels.formats.values import collect


class Format(Protocol):
    NAME: str

    def recognises(self, file: LabelFile) -> bool: ...

    def read(self, file: LabelFile, report: Report) -> list[Annotation]: ...


FORMATS: dict[str, tuple[Format, ...]] = {
    ".txt": (dota, icdar, ucas, visdrone, yolo),
    ".xml": (cvat, fair1m, hrsc, voc),
    ".json": (coco, geojson, label_studio, labelme, soda, xview),
    ".geojson": (geojson, xview),
    ".ndjson": (ndjson,),
    **dict.fromkeys(vector.SUFFIXES, (vector,)),
}
LABEL_SUFFIXES = set(FORMATS)


class UnknownFormat(InputError):
    """No format recognises the file, which may be no label file at all."""


def read_labels(file: LabelFile, report: Report, is_predicted: bool = False) -> list[Annotation]:
    """What the file says, with every object that can't be read added to `report`."""
    try:
        return yolo.read_predicted(file, report) if is_predicted else _read(file, report)
    except MemoryError:
        raise InputError(f"{file.path} is too large for this machine's memory") from None


def _read(file: LabelFile, report: Report) -> list[Annotation]:
    suffix = file.path.suffix.lower()
    claims = [candidate for candidate in FORMATS[suffix] if candidate.recognises(file)]
    if icdar in claims:  # its rows pass for DOTA's, or with numbers in the text for UCAS-AOD's
        claims = [claim for claim in claims if claim not in {dota, ucas}]
    if len(claims) > 1:
        raise InputError(f"{file.path} could be {' or '.join(claim.NAME for claim in claims)}; it must be only one")
    if claims:
        return claims[0].read(file, report)
    refuse_if_known(file)
    if suffix == ".txt":
        collect(file.rows, yolo.refuse_row, report)
        return [Annotation([])]
    raise UnknownFormat(f"{file.path} is not labels in any of {', '.join(known.NAME for known in FORMATS[suffix])}")
