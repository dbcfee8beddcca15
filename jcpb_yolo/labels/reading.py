"""Reading a layout's label files, and finding the image that each annotation means."""

from pathlib import Path

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report
from jcpb_yolo.labels.binding import reaches
from jcpb_yolo.labels.description import Description
from jcpb_yolo.labels.formats import UnknownFormat, dota, icdar, read_labels, yolo
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.unread import refuse_if_known
from jcpb_yolo.labels.layout import ImageIndex, Layout, is_among_labels


def read_annotations(description: Description, layout: Layout, report: Report) -> dict[Path, Annotation]:
    """By image."""
    first_report = Report()
    annotations = _read_all(description, layout, first_report, among_icdar=False)
    formats = {annotation.format for annotation in annotations.values()}
    if icdar.NAME in formats and formats & {dota.NAME, yolo.NAME}:  # ICDAR files without a sign of it look like those
        return _read_all(description, layout, report, among_icdar=True)
    report.errors += first_report.errors
    report.warnings += first_report.warnings
    return annotations


def _read_all(description: Description, layout: Layout, report: Report, among_icdar: bool) -> dict[Path, Annotation]:
    index = ImageIndex(layout.images)
    wanted = {image for images in layout.splits.values() for image in images}
    image_folders = {image.parent for image in layout.images}
    annotations: dict[Path, Annotation] = {}
    files: dict[Path, Path] = {}
    orphans: list[Path] = []
    strays: list[Path] = []
    unknown: list[tuple[str, list[Path]]] = []
    for file in layout.label_files:
        namesakes = [layout.pairs[file]] if layout.pairs else index.namesakes(file)
        if namesakes and wanted.isdisjoint(namesakes):
            continue
        if not namesakes and file.suffix.lower() == ".txt":
            if is_among_labels(file, image_folders):
                report.warnings.append(f"{file} has no image")
            orphans.append(file)
            continue
        try:
            labels = LabelFile(file, description.level, among_icdar, description.class_field)
            found = read_labels(labels, report, is_predicted=bool(layout.pairs))
        except UnknownFormat as error:
            unknown.append((str(error), namesakes))
            continue
        except (InputError, OSError) as error:
            is_plainly_labels = namesakes or is_among_labels(file, image_folders) or description.labels
            (report.errors if is_plainly_labels else report.warnings).append(str(error))
            continue
        for annotation in found:
            annotation.source = file if annotation.image_name or annotation.is_map_layer else file.parent
            images = index.find(annotation.image_name, file) if annotation.image_name else namesakes
            if annotation.is_map_layer and not images:
                images = [image for image in index.rasters_under(file) if reaches(annotation, image)]
                if not images and annotation.shapes:
                    strays.append(file)
                    continue
            elif len(images) > 1:
                report.errors.append(f"{file} could label {images[0]} or {images[1]}; rename one of them")
                continue
            if not images:
                report.warnings.append(f"{file} has no image {annotation.image_name or ''}".rstrip())
            for image in images:
                if image in annotations:
                    report.errors.append(
                        f"{image} is labelled by both {files[image]} and {file}; "
                        "name the folder or file to use with 'labels:' in a dataset YAML"
                    )
                annotations[image], files[image] = annotation, file
    for file in strays:
        text = f"{file}: no label lies on any image; are they in the same coordinate system?"
        (report.warnings if annotations else report.errors).append(text)
    if orphans and not annotations:
        try:
            refuse_if_known(LabelFile(orphans[-1]))
        except InputError as error:
            report.errors.append(str(error))
    for message, namesakes in unknown:  # beside other labels, it may well be a camera's or a tool's own file
        if not annotations or (namesakes and annotations.keys().isdisjoint(namesakes)):
            report.errors.append(message)
        elif namesakes:
            report.warnings.append(message)
    return annotations
