"""A recipe: variants of a model, seeds, and the schedule that they share. docs/ablations.md gives the format."""

from dataclasses import dataclass, field
from pathlib import Path

from jcpb_yolo.config import CFG_DIR, from_mapping
from jcpb_yolo.data.photometric import build_transforms
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document, read_yaml
from jcpb_yolo.nn.definition import check_definition, load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.settings import TrainSettings, ValSettings, check_keys, resolve

SCORES = ("AP50", "AP75", "mAP")
_PAPER_KEYS = [*SCORES, "AP50 gain"]
_TRAIN_DEFAULTS = {"val": False, "plots": False}  # the last epoch is scored, so val chooses nothing
_SET_BY_ABLATE = {"model", "seed", "resume", "project", "name", "save_dir", "exist_ok"}
_ALSO_FOR_VAL = ("data", "device", "split")


@dataclass
class Variant:
    name: str
    model: str = "jcpb-n.yaml"
    edit: Document = field(default_factory=dict)  # changes to the model YAML
    train: Document = field(default_factory=dict)
    val: Document = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0])
    against: str | None = None  # the variant that its gain is measured from
    paper: dict[str, float] = field(default_factory=dict)  # published scores, in points
    definition: Document = field(default_factory=dict, repr=False)


_KEYS = dict.fromkeys(("model", "edit", "train", "val", "seeds", "against", "paper"))


def find_recipe(name: str) -> Path:
    folder = CFG_DIR / "recipes"
    file = next((path for path in (Path(name), folder / name, folder / f"{name}.yaml") if path.is_file()), None)
    if file is None:
        shipped = sorted(path.stem for path in folder.glob("*.yaml"))
        raise InputError(f"recipe={name}: no such file.{did_you_mean(name, shipped)} Ours are {', '.join(shipped)}")
    return file


def load_recipe(
    file: Path, overrides: Document, seeds: int | list[int] | None = None, edit: object = None
) -> list[Variant]:
    """The variants, each checked in full, so that no mistake waits for its turn in a long night.

    Top-level keys are every variant's defaults, and the command's `overrides`, `seeds` and `edit` beat both.
    """
    shared = _read(file)
    entries = shared.pop("variants", None)
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{file}: 'variants' must map each name to its changes")
    variants = []
    for name, own in entries.items():
        try:
            if not isinstance(own or {}, dict):
                raise InputError(f"expected keys among {', '.join(_KEYS)}")
            values = _merged(shared, check_keys(own or {}, _KEYS)) | ({} if seeds is None else {"seeds": seeds})
            variant = from_mapping(
                Variant, _merged(values, {} if edit is None else {"edit": edit}) | {"name": str(name)}
            )
            _complete(variant, file.parent, overrides, [str(key) for key in entries])
        except InputError as error:
            raise InputError(f"{file}: variant '{name}': {error}") from error
        variants.append(variant)
    return variants


def _read(file: Path, below: tuple[Path, ...] = ()) -> Document:
    """With all but the variants of the recipe that it `extends`: one beside it, or one of ours."""
    own = dict(check_keys(read_yaml(file), _KEYS | dict.fromkeys(("variants", "extends")), f"{file}: "))
    if not (name := str(own.pop("extends", ""))):
        return own
    base = next((path for path in (file.parent / name, file.parent / f"{name}.yaml") if path.is_file()), None)
    if (base := (base or find_recipe(name)).resolve()) in below:
        raise InputError(f"{file} extends itself")
    return _merged({key: value for key, value in _read(base, (*below, base)).items() if key != "variants"}, own)


def _complete(variant: Variant, folder: Path, overrides: Document, names: list[str]) -> None:
    for key in ("edit", "train", "val", "paper"):
        if not isinstance(getattr(variant, key), dict):
            raise InputError(f"'{key}' must be lines of 'key: value'")
    variant.seeds = variant.seeds if isinstance(variant.seeds, list) else [variant.seeds]
    if not variant.seeds or any(type(seed) is not int or variant.seeds.count(seed) > 1 for seed in variant.seeds):
        raise InputError(f"seeds={variant.seeds}: expected different whole numbers, such as [0, 1, 2]")
    if variant.against is not None and variant.against not in names:
        raise InputError(f"against: no variant is called '{variant.against}'.{did_you_mean(variant.against, names)}")
    if not all(type(value) in {int, float} for value in check_keys(dict(variant.paper), _PAPER_KEYS).values()):
        raise InputError("'paper' must give scores as numbers")
    if taken := _SET_BY_ABLATE & {*variant.train, *variant.val, *overrides}:
        raise InputError(f"{min(taken)}= is set for each run; a recipe has 'model' and 'seeds' of its own")
    if isinstance(variant.train.get("data"), str):
        variant.train = variant.train | {"data": str(folder / variant.train["data"])}
    settings = resolve(TrainSettings, {}, _TRAIN_DEFAULTS | variant.train | overrides)
    build_transforms(settings.augmentations)
    variant.train = settings.given
    if not variant.train.get("data"):
        raise InputError("data= is missing: give the dataset's folder or YAML")
    variant.train["data"] = str(Path(variant.train["data"]).expanduser().resolve())
    for_val = {key: variant.train[key] for key in _ALSO_FOR_VAL if key in variant.train}
    variant.val = resolve(ValSettings, {}, for_val | {"plots": False} | variant.val).given

    definition = load_definition(str(variant.model), folder)
    variant.definition = check_definition(_merged(definition, variant.edit), "edit")
    OrientedModel(variant.definition)
    del variant.definition["yaml_file"]


def _merged(base: Document, changes: Document) -> dict[str, object]:
    both = {key for key in base.keys() & changes if isinstance(base[key], dict) and isinstance(changes[key], dict)}
    return base | changes | {key: _merged(base[key], changes[key]) for key in both}
