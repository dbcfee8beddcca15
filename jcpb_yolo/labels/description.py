"""What `data=` says: a dataset YAML, or a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from jcpb_yolo.config import name_key
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document, read_text, read_yaml, write_file

SPLITS = ("train", "val", "test")
LABEL_KINDS = ("upright", "oriented")
_PREDICTIONS_YAML = "predicted.yaml"
_USUAL_YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", _PREDICTIONS_YAML)
_KEY_SYNONYMS = {"valid": "val", "validation": "val"}


@dataclass
class Description:
    source: Path  # the YAML or folder
    root: Path
    splits: dict[str, list[Path]] = field(default_factory=dict)  # folders, images or lists; empty: discover them
    names: list[str] | None = None
    labels: list[str] = field(default_factory=list)  # if set, only label files or folders with these names count
    level: int = 1  # of HRSC2016's class tree
    unlabelled: str = ""  # what an image without labels is: background, or one to skip; unset if the user hasn't said
    predicted_on: list[Path] | None = None  # for predict's own folder: where the images of its labels lie
    channels: int = 3
    shares: tuple[int, ...] = ()  # of train, val and test, into which the images are dealt
    kind: str = ""  # upright or oriented: what unturned boxes are, if the user has said
    aoi: Path | None = None  # the ground that is labelled
    class_field: str | None = None
    left_out: list[str] = field(default_factory=list)  # subsets that are none of the splits


def describe_data(data: str | Path) -> Description:
    path = Path(os.path.abspath(Path(data).expanduser()))  # not resolve(): labels lie beside a link, not its target
    if path.is_dir():
        found = next((p for p in sorted(path.iterdir()) if p.name.lower() in _USUAL_YAML_NAMES), None)
        if found is None:
            return Description(path, path)
        path = found
    if not path.is_file():
        raise InputError(f"data={data}: no such file or folder")
    if path.suffix.lower() not in {".yaml", ".yml"}:
        raise InputError(f"data={data}: expected a dataset folder or a .yaml file")

    content = {str(key).lower(): value for key, value in read_yaml(path, as_typed=True).items()}
    content = {_KEY_SYNONYMS.get(key, key): value for key, value in content.items()}
    entries = {split: texts for split in SPLITS if (texts := _texts(content, split, path))}
    root = _find_root(path, next(iter(_texts(content, "path", path)), ""), entries, content.get("source"))
    splits = {}
    for split, texts in entries.items():
        places = [_find_entry(root, path.parent, text) for text in texts]
        if all(places):
            splits[split] = [place for place in places if place]
        elif split != "test":  # exports often name a test split that they leave out
            raise InputError(f"{path}: {split}: '{texts[places.index(None)]}' is not in {root}")
    if not entries and (near := [key for key in content if did_you_mean(key, SPLITS)]):
        raise InputError(f"{path}: unknown key '{near[0]}'.{did_you_mean(near[0], SPLITS)}")
    level = content.get("level", "1")
    if level not in ("1", "2", "3"):
        raise InputError(f"{path}: level is {level}; expected 1, 2 or 3")
    unlabelled = str(content.get("unlabelled", "")).lower()
    if unlabelled not in ("", "skip", "background"):
        raise InputError(f"{path}: unlabelled is {unlabelled}; expected skip or background")
    if not str(channels := content.get("channels", "3")).isdecimal():
        raise InputError(f"{path}: channels is {channels}, but should be the number of bands")
    shares = _texts(content, "shares", path)
    if shares and (
        entries or len(shares) != len(SPLITS) or not all(share.isdecimal() and int(share) for share in shares)
    ):
        raise InputError(
            f"{path}: shares takes three whole numbers, such as [3, 1, 2], in place of train, val and test"
        )
    labels = _texts(content, "labels", path)
    kinds = [name for name in labels if name in LABEL_KINDS and not any(root.rglob(name))]
    sources = [root / text for text in _texts(content, "predicted_on", path)] if "predicted_on" in content else None
    return Description(
        path,
        root,
        splits,
        _names(content, path),
        [name for name in labels if name not in kinds],
        int(level),
        unlabelled,
        sources,
        int(channels),
        tuple(map(int, shares)),
        next(iter(kinds), ""),
        next((root / text for text in _texts(content, "aoi", path)), None),
        next(iter(_texts(content, "class_field", path)), None),
        [key for key, value in content.items() if key not in SPLITS and _is_subset(key, value, root)],
    )


def _is_subset(key: str, value: object, root: Path) -> bool:
    """As CVAT writes each of a project's."""
    return isinstance(value, str) and value.lower() == f"{key}.txt" and key != "labels" and (root / value).is_file()


def describe_predictions(folder: Path, names: dict[int, str], image_folder: Path | None) -> None:
    """Make `folder`, whose labels/ a model wrote, a dataset of the images that it ran on."""
    file = folder / _PREDICTIONS_YAML
    sources = set(_texts(read_yaml(file), "predicted_on", file) if file.is_file() else ())
    if image_folder:
        sources.add(str(image_folder))
    write_file(file, "# Model-labelled\n" + yaml.safe_dump({"names": dict(names), "predicted_on": sorted(sources)}))


def read_class_list(path: Path) -> list[str]:
    """A classes.txt: one name a line."""
    return _checked([line.strip() for line in read_text(path).strip().splitlines()], path)


def _texts(content: Document, key: str, path: Path) -> list[str]:
    values = content[key] if isinstance(content.get(key), list) else [content.get(key, "")]
    if not all(isinstance(value, str) for value in values):
        raise InputError(f"{path}: {key} must be a path or a list of paths")
    return [value.strip().replace("\\", "/") for value in values if value not in {"", "null", "~", "None"}]


def _find_root(path: Path, stated: str, entries: dict[str, list[str]], source: object) -> Path:
    """`path:` beside the YAML. One from another machine falls back to the YAML's folder, if the data is there."""
    folder = path.parent
    candidates = [folder / Path(stated).expanduser(), folder / Path(stated).name]
    first_entry = next((texts[0] for texts in entries.values()), None)
    roots = [*candidates, folder] if first_entry else candidates
    for root in roots:
        if root.is_dir() and (first_entry is None or _find_entry(root, root, first_entry)):
            return Path(os.path.abspath(root))
    if candidates[0].is_dir():
        return Path(os.path.abspath(candidates[0]))
    advice = f" Get the data from {source}, and put it there or edit 'path:'." if source else ""
    raise InputError(f"{path}: path: the folder {candidates[0]} does not exist.{advice}")


def _find_entry(root: Path, folder: Path, text: str) -> Path | None:
    # Roboflow writes ../train/images for a folder that lies beside the YAML; a sibling dataset's must not win.
    inside = [root / text[3:]] if text.startswith("../") else []
    candidates = [*inside, root / Path(text).expanduser(), folder / text]
    return next((Path(os.path.abspath(place)) for place in candidates if place.exists()), None)


def _names(content: Document, path: Path) -> list[str] | None:
    names = content.get("names") or None
    count = content.get("nc", "")
    if isinstance(names, dict):
        by_index = {int(key): name for key, name in names.items() if key.isdecimal()}
        if sorted(by_index) != list(range(len(names))):
            raise InputError(f"{path}: names must be numbered 0 to {len(names) - 1}; found {', '.join(names)}")
        names = [by_index[index] for index in range(len(names))]
    if count and not (isinstance(count, str) and count.isdecimal() and len(count) < 6):
        raise InputError(f"{path}: nc is {count}; expected the number of classes")
    if names is None:
        return [str(index) for index in range(int(count))] if count else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: names must be a list, such as [ship, plane]")
    if count and int(count) != len(names):
        raise InputError(f"{path}: nc is {count}, but there are {len(names)} names")
    return _checked([name.strip() for name in names], path)


def _checked(names: list[str], path: Path) -> list[str]:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if not name:
            raise InputError(f"{path}: class {index} has no name")
        if first.setdefault(name_key(name), index) != index:
            raise InputError(f"{path}: classes {first[name_key(name)]} and {index} are both called '{name}'")
    return names
