"""The `jcpb` command."""

import ast
import gc
import re
import signal
import sys
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from jcpb_yolo import __version__
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document

if TYPE_CHECKING:
    from jcpb_yolo.model import YOLO

USAGE = """\
usage: jcpb MODE key=value ...

  jcpb train   data=my_dataset epochs=100 imgsz=640
  jcpb tune    data=my_dataset epochs=20 iterations=30
  jcpb val     model=best.pt data=my_dataset
  jcpb val     predictions=Task1 data=my_dataset
  jcpb predict model=best.pt source=rasters layer=ships.gpkg aoi=harbour.geojson
  jcpb track   model=best.pt source=flight.mp4 lines=gates.geojson gsd=0.05
  jcpb export  model=best.pt format=onnx
  jcpb benchmark model=best.pt data=my_dataset
  jcpb ablate  recipe=hrsc-ablation data=my_dataset
  jcpb info    model=jcpb-s.yaml
  jcpb check   data=my_dataset
  jcpb label   model=best.pt source=new_images to=cvat top=200
  jcpb label   model=best.pt data=upright_dataset out=oriented
  jcpb review  marks=marks.json layer=ships.gpkg out=reviewed.gpkg
  jcpb convert data=my_dataset to=yolo out=converted
  jcpb split   data=my_dataset out=tiles
  jcpb demo
  jcpb checks

jcpb help KEY explains a key, and jcpb help keys lists them all. Results go to runs/obb/, or to project=/name=."""

# Taken as typed, so that name=010 or source=1e3 stays what it is.
_TEXT_KEYS = {"model", "data", "name", "project", "out", "to", "cfg", "predictions", "save_dir", "split", "tracker"}
_TEXT_KEYS |= {
    "recipe",
    "layer",
    "aoi",
    "lines",
    "zones",
    "control_points",
    "distill_model",
    "class_field",
    "marks",
    "run",
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def command() -> None:
    """The process's entry. Importing numba makes many objects, and scanning them for cycles delays start and exit."""
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop closes files as Ctrl-C does
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    is_about_a_key = len(words) == 2 and words[0] == "help" and words[1] not in MODES
    if not words or ({"-h", "--help", "help"}.intersection(words) and not is_about_a_key):
        print(USAGE)
        return 0
    if words[0] in {"version", "--version"}:
        print(__version__)
        return 0
    try:
        if is_about_a_key:
            _help(words[1].partition("=")[0])
        else:
            mode, values = parse(words)
            MODES[mode](values)
    except (InputError, OSError, FloatingPointError) as error:
        print(f"jcpb: error: {getattr(error, 'strerror', None) if _is_named(error) else error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"jcpb: error: this needs the package {error.name}, which is not installed", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jcpb: interrupted", file=sys.stderr)
        return 130
    return 0


def parse(words: list[str]) -> tuple[str, Document]:
    """The mode, and the values by key. A bare key means key=True."""
    mode = None
    values = {}
    for word in _rejoined(words):
        key, has_value, text = word.removeprefix("--").partition("=")
        if key == "mode" or (mode is None and not has_value and word != "obb"):
            mode = text or key
        elif has_value and not text:
            raise InputError(f"{key}= has no value")
        elif has_value or word != "obb":
            values[key] = _value(key, text) if has_value else True
    if mode not in MODES:
        problem = f"unknown mode '{mode}'.{did_you_mean(mode, MODES)}" if mode else "no mode given."
        raise InputError(f"{problem} The modes are {', '.join(MODES)}")
    return mode, values


def _rejoined(words: list[str]) -> list[str]:
    """Undo the shell's splitting of `key = value` and `key=[1, 2]`."""
    joined: list[str] = []
    for previous, word in zip(["", *words], words, strict=False):
        last = joined[-1] if joined else ""
        in_list = "=[" in last and last.count("[") > last.count("]")
        if last and (in_list or word.startswith("=") or previous == "=" or (last.endswith("=") and "=" not in word)):
            joined[-1] += f" {word}" if in_list else word
        else:
            joined.append(word)
    return joined


def _value(key: str, text: str) -> object:
    if key in _TEXT_KEYS or (key == "source" and not re.fullmatch(r"\[.*\]", text)):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if not re.fullmatch(r"\[.*\]|\{.*\}", text):
            return text
    import yaml

    try:
        return yaml.safe_load(text)  # bare words: [Blur, CLAHE] or {airplane: plane}
    except yaml.YAMLError:
        raise InputError(f"{key}={text} is not a valid list or mapping") from None


def _is_named(error: Exception) -> bool:
    """Whether an OSError's own sentence already names the file."""
    return isinstance(error, OSError) and bool(error.strerror) and error.filename is None


def _help(key: str) -> None:
    from jcpb_yolo.settings.reference import key_help, keys_page

    print(keys_page() if key == "keys" else key_help(key))


def _model_name(values: Document, default: str | None = None) -> str:
    name = values.pop("model", default)
    if name is None:
        raise InputError("model= is missing: give trained weights, such as model=runs/obb/train/weights/best.pt")
    return name


def _model(values: Document, default: str | None = None) -> "YOLO":
    name = _model_name(values, default)
    from jcpb_yolo import YOLO

    return YOLO(name, plugins=values.get("plugins"))


def _train(values: Document) -> None:
    resume = values.get("resume")
    _model(values, resume if isinstance(resume, str) else "").train(**values)


def _val(values: Document) -> None:
    if values.get("predictions"):
        from jcpb_yolo.commands.scoring import are_tracks, score_predictions, score_tracks

        (score_tracks if are_tracks(values["predictions"]) else score_predictions)(**values)
    else:
        _model(values).val(**values)


def _predict(values: Document, mode: str = "predict") -> None:
    name = _model_name(values)
    from jcpb_yolo.settings import PredictSettings, TrackSettings
    from jcpb_yolo.short_way import open_for_predicting

    given = {key: value for key, value in values.items() if key not in {"stream", "persist"}}
    model = open_for_predicting(name, TrackSettings if mode == "track" else PredictSettings, given)
    deque(getattr(model, mode)(**{"save": True} | values | {"stream": True}), maxlen=0)


def _info(values: Document) -> None:
    from jcpb_yolo.nn.summary import describe
    from jcpb_yolo.settings import check_keys

    check_keys(values, dict.fromkeys(("model", "imgsz", "plugins")))
    model = _model(values, "jcpb-n.yaml")
    if isinstance(model.model, str):
        raise InputError(f"info needs a .pt or .yaml model, not {model.model}")
    print(describe(model.model, (model.overrides | values).get("imgsz", 640)))


def _tool(name: str, package: str = "commands") -> Callable[[Document], None]:
    """The function `name` of the module of that name, called with the values as its arguments."""

    def run(values: Document) -> None:
        import inspect
        from importlib import import_module

        from jcpb_yolo.settings import check_keys

        function = getattr(import_module(f"jcpb_yolo.{package}.{name}"), name)
        declared = inspect.signature(function).parameters
        parameters = {key: item for key, item in declared.items() if item.kind is not item.VAR_KEYWORD}
        if len(parameters) == len(declared):  # otherwise the function checks the rest
            check_keys(values, parameters)
        if missing := [key for key, item in parameters.items() if item.default is item.empty and key not in values]:
            raise InputError(f"{name} needs {' and '.join(f'{key}=' for key in missing)}")
        function(**values)

    return run


MODES: dict[str, Callable[[Document], object]] = {
    "train": _train,
    "tune": lambda values: _model(values, "").tune(**values),
    "val": _val,
    "predict": _predict,
    "track": lambda values: _predict(values, "track"),
    "export": lambda values: _model(values).export(**values),
    "info": _info,
    "ablate": _tool("ablate", "commands.ablation"),
    "checks": _tool("checks", "machine"),
    **{name: _tool(name) for name in ("check", "convert", "split", "label", "review", "demo", "benchmark")},
}
