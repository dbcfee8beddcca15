"""Finding a dataset's images, splits and label files from how its folders are laid out."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import cycle, takewhile
from operator import eq
from pathlib import Path, PurePosixPath

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.imagery.opening import IMAGE_SUFFIXES, may_be_mapped
from jcpb_yolo.labels.annotations import Report
from jcpb_yolo.labels.description import SPLITS, Description
from jcpb_yolo.labels.formats import LABEL_SUFFIXES

_IMAGE_FOLDER = re.compile(r"(all|jpe?g|png)?_?(images?|imgs?)([-_ ].*)?", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"(labels?|labeltxt|annotations?|annfiles|xmls?|oriented bounding boxes)([-_ .].*)?", re.I)
_UPRIGHT_LABEL_FOLDER = re.compile(r"horizontal bounding boxes|(.*[-_])?(hbb|reclabeltxt)", re.IGNORECASE)
_KIND_WORD = re.compile(r"images?|imgs?|labels?")  # trainlabelr goes with trainimgr
_NOT_LABELS = re.compile(
    r"(readme|licen[cs]e|notes|(predefined_)?classes|labels|sysdata|metadata)(\..*)?|.*\.(aux|shp)\.xml"
)
_ADDED_PREFIX = re.compile(r"^(gt_|[0-9a-f]{8}-)")  # by ICDAR to a label file, and by Label Studio to an upload
_SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= {"val": "val", "valid": "val", "validation": "val"}
_LIST_NAMES = {"train": ("train", "trainval"), "val": ("val", "valid"), "test": ("test",)}


@dataclass
class Layout:
    splits: dict[str, list[Path]]
    images: list[Path]  # every image near the labels, in a split or not
    label_files: list[Path]
    class_list: Path | None
    pairs: dict[Path, Path] = field(default_factory=dict)  # label files whose images are known


def walk(folder: Path) -> Iterator[Path]:
    """Every file below `folder` in name order, through links, without hidden ones or our own results in runs/obb."""
    seen = set()

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename} can't be listed: {error.strerror}")

    for current, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(current))
        visible = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        visible = [name for name in visible if (os.path.basename(current), name) != ("runs", "obb")]
        folders[:] = [name for name in visible if os.path.realpath(Path(current, name)) not in seen]
        yield from (Path(current, name) for name in sorted(files) if not name.startswith("."))


def find_layout(description: Description, report: Report) -> Layout:
    root = description.root
    if description.predicted_on is not None:
        return _predicted_layout(description, description.predicted_on, report)
    if description.splits:
        splits = {
            split: list(dict.fromkeys(image for entry in entries for image in _images_at(entry, root, report)))
            for split, entries in description.splits.items()
        }
        folders = {image.parent for images in splits.values() for image in images}
        files = _files_in({_scope(folder, root) for folder in folders})
        images = [file for file in files if _is_image(file)]
    else:
        files = _files_in({root})
        if _IMAGE_FOLDER.fullmatch(root.name):  # given the images' folder: its labels lie beside it
            beside = {path for path in root.parent.iterdir() if path.is_dir() and _LABEL_FOLDER.fullmatch(path.name)}
            files += _files_in(beside)
        images = _dataset_images(files, root, report)
        splits = _splits_from_lists(files, images, root, report) or _splits_from_folders(images, root)
        if description.shares:
            splits = _dealt(images, description.shares)
    if not any(splits.values()):
        raise InputError(f"{description.source}: no images found; expected {', '.join(sorted(IMAGE_SUFFIXES))}")
    listed = {entry for entries in description.splits.values() for entry in entries}
    listed |= {root / f"{name}.txt" for name in description.left_out} | (
        {description.aoi} if description.aoi else set()
    )
    label_files = [file for file in files if file not in listed and _is_label_file(file, description)]
    class_list = next((file for file in [*files, *root.iterdir()] if file.name.lower() == "classes.txt"), None)
    return Layout(splits, images, label_files, class_list)


def _dealt(images: list[Path], shares: tuple[int, ...]) -> dict[str, list[Path]]:
    """In turn by name, so that every folder has the same shares, on every machine."""
    turns = [split for split, share in zip(SPLITS, shares, strict=True) for _ in range(share)]
    return {split: [image for image, turn in zip(sorted(images), cycle(turns)) if turn == split] for split in SPLITS}


def _predicted_layout(description: Description, sources: list[Path], report: Report) -> Layout:
    """Predict's labels/ mirrors the tree of its sources. The pictures beside it have boxes drawn on them."""
    folder = description.root / "labels"
    pairs: dict[Path, Path] = {}
    files = [file for file in walk(folder) if file.suffix == ".txt"]
    for source in sources:
        places = {source / file.parent.relative_to(folder) for file in files}
        for image in (file for place in filter(Path.is_dir, places) for file in place.iterdir() if _is_image(file)):
            mirrored = folder / image.relative_to(source)
            pairs |= dict.fromkeys((mirrored.with_suffix(".txt"), Path(f"{mirrored}.txt")), image)
    pairs = {file: pairs[file] for file in files if file in pairs}
    if not pairs:
        raise InputError(f"{description.source}: no image of these labels is left under 'predicted_on'; correct it")
    report.warnings += [f"{file} has no image" for file in files if file not in pairs]
    return Layout({"train": list(pairs.values())}, list(pairs.values()), list(pairs), None, pairs)


class ImageIndex:
    """Finds the image that a label file means, even when several folders use the same names."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_upload_name: dict[str, list[Path]] = defaultdict(list)
        self._images = list(images)
        for image in self._images:
            self._by_name[image.stem.casefold()].append(image)
            self._by_name[image.name.casefold()].append(image)  # a.jpg.txt
            self._by_upload_name[_as_uploaded(image.name)].append(image)

    def find(self, name: str, label_file: Path) -> list[Path]:
        """The images that `name`, a stem or a relative path, can mean for `label_file`. Normally one."""
        stated = PurePosixPath(name.replace("\\", "/"))
        found = self._by_name.get(stated.name.casefold(), [])
        if not found and stated.suffix.lower() in IMAGE_SUFFIXES:  # converted to another type since
            found = self._by_name.get(stated.stem.casefold(), [])
        if not found and (bare := _ADDED_PREFIX.sub("", stated.name.casefold())):
            found = self._by_name.get(bare) or self._by_upload_name.get(bare, [])
        own_splits = _split_words((*label_file.parts[-3:-1], label_file.stem))
        if len(found) < 2:
            return found

        def closeness(image: Path) -> tuple[int, ...]:
            return (
                sum(takewhile(bool, map(eq, image.parts[-2::-1], stated.parts[-2::-1]))),
                _place(image.parent) == _place(label_file.parent),
                bool(own_splits & _split_words(image.parts[-3:-1])),
                len(set(image.parents) & set(label_file.parents)),
                stated.name in (image.stem, image.name),
            )

        best = max(map(closeness, found))
        return [image for image in found if closeness(image) == best]

    def namesakes(self, label_file: Path) -> list[Path]:
        """The images named like `label_file`, leaving out any that lies in another split's folder."""

        def is_apart(image: Path) -> bool:
            own = set(label_file.parents) - set(image.parents)
            other = set(image.parents) - set(label_file.parents)
            own_splits, other_splits = (_split_words(folder.name for folder in side) for side in (own, other))
            return bool(own_splits and other_splits and own_splits.isdisjoint(other_splits))

        return [image for image in self.find(label_file.stem, label_file) if not is_apart(image)]

    def rasters_under(self, layer_file: Path) -> list[Path]:
        """The rasters that a map layer not named for one of them covers: those of its split, or else all."""
        rasters = [image for image in self._images if may_be_mapped(image)]
        own_splits = _split_words((*layer_file.parts[-3:-1], layer_file.stem))
        return [image for image in rasters if own_splits & _split_words(image.parts[-3:-1])] or rasters


def _as_uploaded(name: str) -> str:
    """As Django, and so Label Studio, rewrites a file's name."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()


def is_among_labels(file: Path, image_folders: set[Path]) -> bool:
    """Whether a file lies where labels are kept, so that having no image is worth a warning."""
    return file.parent in image_folders or any(map(_LABEL_FOLDER.fullmatch, file.parts[-3:-1]))


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _is_label_file(file: Path, description: Description) -> bool:
    if file.suffix.lower() not in LABEL_SUFFIXES or _is_split_list(file):
        return False
    if _UPRIGHT_LABEL_FOLDER.fullmatch(file.parent.name) and file.parent.name not in description.labels:
        return False
    if description.labels:
        return any(f"/{name.strip('/')}/".lower() in f"{file.as_posix()}/".lower() for name in description.labels)
    return file.suffix.lower() not in {".txt", ".xml"} or not _NOT_LABELS.fullmatch(file.name.lower())


def _is_split_list(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and "imagesets" in (part.lower() for part in file.parts[-3:-1])


def _files_in(folders: set[Path]) -> list[Path]:
    outermost = [folder for folder in folders if not folders.intersection(folder.parents)]
    return [file for folder in sorted(outermost) for file in walk(folder)]


def _scope(image_folder: Path, root: Path) -> Path:
    """The folder in which to look for the labels of `image_folder`."""
    is_inside = image_folder.is_relative_to(root)
    chain = [folder for folder in (image_folder, *image_folder.parents) if not is_inside or folder.is_relative_to(root)]
    if named := [folder for folder in chain if _IMAGE_FOLDER.fullmatch(folder.name)]:
        return named[-1 if is_inside else 0].parent
    return root if is_inside else image_folder


def _place(folder: Path) -> tuple[str, ...]:
    """A folder's position without the words for what it holds: images/train and labels/train are one place."""
    place: list[str] = []
    for part in folder.parts:
        holds_kind = _IMAGE_FOLDER.fullmatch(part) or _LABEL_FOLDER.fullmatch(part)
        place += sorted(_split_words([part])) if holds_kind else [_KIND_WORD.sub("", part.casefold())]
    return tuple(place)


def _split_words(parts: Iterable[str]) -> set[str]:
    words = (word for part in parts for word in re.split(r"[^a-z]+", part.lower()))
    return {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}


def _dataset_images(files: list[Path], root: Path, report: Report) -> list[Path]:
    """If there are image folders, pictures elsewhere are masks, previews or results, unless labels lie beside them."""
    images = [file for file in files if _is_image(file)]
    labelled = {file.with_suffix("") for file in files if file.suffix.lower() in LABEL_SUFFIXES}
    folders = {image.parent for image in images if image.with_suffix("") in labelled}
    folders |= {image.parent for image in images if any(map(_IMAGE_FOLDER.fullmatch, _parts_below(image, root)))}
    has_image_folders = any(any(map(_IMAGE_FOLDER.fullmatch, _parts_below(f / "_", root))) for f in folders)
    left_out = [image for image in images if image.parent not in folders] if has_image_folders else []
    if left_out:
        report.warnings.append(
            f"{len(left_out)} pictures outside the image folders are left out, such as {left_out[0]}"
        )
    return [image for image in images if image.parent in folders] if left_out else images


def _parts_below(file: Path, root: Path) -> tuple[str, ...]:
    return file.parent.parts[len(root.parts) :]


def _splits_from_folders(images: list[Path], root: Path) -> dict[str, list[Path]]:
    splits = defaultdict(list)
    for image in images:
        named = [found for part in _parts_below(image, root) if len(found := _split_words([part])) == 1]
        splits[named[-1].pop() if named else "train"].append(image)
    return dict(splits)


def _splits_from_lists(files: list[Path], images: list[Path], root: Path, report: Report) -> dict[str, list[Path]]:
    """The splits that ImageSets/[Main/]train.txt and its like name."""
    lists = {file.stem.lower(): file for file in files if _is_split_list(file) and file.parent.name != "Segmentation"}
    chosen = {split: found[0] for split, names in _LIST_NAMES.items() if (found := [n for n in names if n in lists])}
    if "train" not in chosen:
        return {}
    splits = {split: _read_list(lists[name], root, images, report) for split, name in chosen.items()}
    if chosen["train"] == "trainval":
        held_out = set(splits.get("val", []))
        splits["train"] = [image for image in splits["train"] if image not in held_out]
    return splits


def _images_at(entry: Path, root: Path, report: Report) -> list[Path]:
    if entry.is_dir():
        return _dataset_images(list(walk(entry)), entry, report)
    return [entry] if _is_image(entry) else _read_list(entry, root, None, report)


def _read_list(file: Path, root: Path, images: list[Path] | None, report: Report) -> list[Path]:
    """The images that a text file names, one a line, by path or by name."""
    found = []
    index = None
    for number, line in enumerate(read_text(file).splitlines(), 1):
        name = line.strip().strip('"').replace("\\", "/")
        if not name or name.startswith("#"):
            continue
        matches = [Path(os.path.abspath(base / name)) for base in (file.parent, root)]
        matches = [path for path in matches if _is_image(path) and os.path.isfile(path)][:1]
        if not matches:
            index = index or ImageIndex(images or _dataset_images(_files_in({root}), root, Report()))
            matches = index.find(name, file)
        if matches and all(filecmp.cmp(matches[0], copy, shallow=False) for copy in matches[1:]):
            found.append(matches[0])  # HRSC2016 ships every image twice
        else:
            cause = f"could be {matches[0]} or {matches[1]}" if matches else "is not among the images"
            report.errors.append(f"{file}:{number}: '{name}' {cause}")
    return list(dict.fromkeys(found))
