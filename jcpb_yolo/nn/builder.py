"""Turning a model YAML's rows into layers. Channels and strides are measured, by running each row as it is built."""

import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from ultralytics.nn import modules as engine_modules
from ultralytics.nn import tasks
from ultralytics.nn.modules import OBB, Conv
from ultralytics.utils.ops import make_divisible
from ultralytics.utils.torch_utils import initialize_weights

from jcpb_yolo.config import LossSettings, from_mapping
from jcpb_yolo.errors import InputError, did_you_mean
from jcpb_yolo.files import Document
from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.registry import MODULES, OWN_MODULES, find_module

MOST_CLASSES = 10_000
MOST_ROWS = 1000
MOST_REPEATS = 256
MOST_PARAMETERS = 1_000_000_000
Maps = Any  # what a user's block gives: a tensor, or lists of them

_PROBE_SIZE = 256
_FINE_STRIDE = 4
_MODERN_BLOCKS = {"C3k2", "A2C2f", "C2fCIB"}  # the engine gives models that use one the lighter class tower


def build_layers(definition: Document, download: bool) -> nn.Sequential:
    """The layers of `definition`, tagged as the engine expects. Without `download`, no row fetches weights."""
    source = definition.get("yaml_file", "model")
    try:
        builder = _Builder(definition, download)
        activation = _parse_activation(definition.get("activation"))
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"{source}: {error}") from error
    with _default_activation(activation), _limited_parameters():
        for index, row in enumerate(builder.rows):
            try:
                builder.add(row)
            except Exception as error:  # whatever a module's own code raises, the user needs the row
                raise InputError(f"{source}: row {index} {row}: {error}") from error
    if unused := sorted(builder.options.keys() - builder.known_options):
        hint = did_you_mean(unused[0], builder.known_options)
        raise InputError(f"{source}: no row has the option '{unused[0]}'.{hint}")
    return nn.Sequential(*builder.layers).train()


class _Builder:
    def __init__(self, definition: Document, download: bool) -> None:
        self.definition = definition
        self.download = download
        for section in ("backbone", "head"):
            if not isinstance(definition.get(section), list) or not definition[section]:
                raise ValueError(f"'{section}' must be a list of rows [from, repeats, module, args]")
        if not isinstance(definition.get("nc"), int) or definition["nc"] < 1:
            raise ValueError("'nc' must be the number of classes")
        self.rows = definition["backbone"] + definition["head"]
        if definition["nc"] > MOST_CLASSES or len(self.rows) > MOST_ROWS:
            raise ValueError(f"a model can have at most {MOST_CLASSES:,} classes and {MOST_ROWS:,} rows")
        self.scale, self.depth, self.width, self.max_channels = _scaling(definition)
        self.loss = from_mapping(LossSettings, definition.get("loss") or {}, "loss.")
        if not isinstance(definition.get("options") or {}, dict):
            raise ValueError("'options' must be lines of 'name: value'")
        self.options = {str(key): self._literal(value) for key, value in (definition.get("options") or {}).items()}
        self.known_options: set[str] = set()
        self.layers: list[nn.Module] = []
        self.outputs: list[Maps] = []

    def add(self, row: object) -> None:
        if not (isinstance(row, list) and len(row) == 4 and isinstance(row[2], str) and isinstance(row[3], list)):
            raise ValueError("a row is [from, repeats, module, [args]]")
        source, repeats, name, args = *deepcopy(row[:3]), [self._at_scale(arg) for arg in deepcopy(row[3])]
        if not isinstance(repeats, int) or not 1 <= repeats <= MOST_REPEATS / max(self.depth, 1):
            raise ValueError(f"repeats must be a whole number from 1 to {MOST_REPEATS}, also when scaled by depth")
        inputs = [self._output(s) for s in source] if isinstance(source, list) else self._output(source)
        module, engine_builds_it = _find_module(name)
        is_last = len(self.layers) == len(self.rows) - 1
        if is_last != issubclass(module, Head | OBB):
            raise ValueError("the last row, and only the last, must be an oriented head, such as JCPB")
        if is_last and not (isinstance(inputs, list) and all(map(torch.is_tensor, inputs))):
            raise ValueError("a head's 'from' is a list of rows, such as [16, 19, 22], or one row that gives a list")
        if self.options.get("second_look") is True and "second_look" in inspect.signature(module).parameters:
            source = self._with_fine_row(source)
            inputs = [self._output(s) for s in source]

        if issubclass(module, OBB):
            layer: Any = self._stock_head(module, args, inputs)
        elif engine_builds_it:
            layer = self._stock_block(name, repeats, args, inputs)
        else:
            layer = self._own_module(module, repeats, args, inputs)
        # timm's BatchNorm must keep the eps that its weights were trained with.
        for block in layer.modules():
            if type(block).__module__.startswith("ultralytics."):
                initialize_weights(block)

        if is_last:
            strides = torch.tensor([_PROBE_SIZE / x.shape[-2] for x in inputs])
            if isinstance(layer, Head):
                layer.set_strides(strides)
            else:
                layer.stride = strides
                layer.bias_init()
            layer.size_multiple = self._size_multiple()
        else:
            self.outputs.append(_probe(layer, inputs))
        layer.i = len(self.layers)
        layer.f = source
        layer.type = name
        layer.np = sum(p.numel() for p in layer.parameters())
        self.layers.append(layer)

    def _with_fine_row(self, levels: int | list[int]) -> list[int]:
        """A head's `from`, after the row that its second look reads: the backbone's last at stride 4, if it has one."""
        if not isinstance(levels, list):
            raise ValueError("options.second_look needs the head's 'from' as a list of rows, such as [16, 19, 22]")
        backbone = enumerate(self.outputs[: len(self.definition["backbone"])])
        fine = [row for row, x in backbone if torch.is_tensor(x) and x.shape[-1] == _PROBE_SIZE // _FINE_STRIDE]
        return [fine[-1] if fine else levels[0], *levels]

    def _size_multiple(self) -> float:
        """What an input's sides must be multiples of: the coarsest map that a later row could upsample and join."""
        sides = [x.shape[-2] for x in self.outputs if torch.is_tensor(x) and x.ndim == 4 and x.shape[-2] > 1]
        return _PROBE_SIZE / min(sides, default=_PROBE_SIZE // 32)

    def _output(self, source: object) -> Maps:
        built = len(self.outputs)
        if source == -1 and not built:
            return torch.zeros(1, self.definition.get("channels", 3), _PROBE_SIZE, _PROBE_SIZE)
        if not isinstance(source, int) or not -built <= source < built:
            raise ValueError(f"'from' must name an earlier row, or be -1; got {source}")
        return self.outputs[source]

    def _stock_block(self, name: str, repeats: int, args: list[object], inputs: Maps) -> nn.Module:
        if name == "TorchVision" and not self.download:
            args[2:3] = [None]
        alone = {
            "nc": self.definition["nc"],
            "scale": self.scale,
            "scales": {self.scale: [self.depth, self.width, self.max_channels]},
            "backbone": [[[-1] * len(inputs) if name in {"Concat", "CBFuse"} else -1, repeats, name, args]],
            "head": [],
        }
        first = feature_maps(feature_maps(inputs)[0])[0]  # CBFuse takes several rows that each give several maps
        return tasks.parse_model(alone, first.shape[1], verbose=False)[0][0]

    def _stock_head(self, module: type[OBB], args: list[object], inputs: Maps) -> nn.Module:
        module.legacy = not any(row[2] in _MODERN_BLOCKS for row in self.rows)  # class-level state in Ultralytics
        options = self.definition.get("reg_max", 16), self.definition.get("end2end")
        return module(*map(self._literal, args), *options, [x.shape[1] for x in inputs])

    def _own_module(self, module: type[nn.Module], repeats: int, args: list[object], inputs: Maps) -> nn.Module:
        """Fill the constructor's parameters by their names (docs/models.md), and the rest from the row's args."""
        repeats = max(round(repeats * self.depth), 1) if repeats > 1 else 1
        parameters = inspect.signature(module).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        channels = [x.shape[1] for x in feature_maps(inputs)]
        known = {"c1": channels[0], "in_channels": channels[0], "ch": channels, "n": repeats, "loss": self.loss}
        known |= {key: self.definition[key] for key in ("angle_coder", "end2end") if key in self.definition}
        if module is engine_modules.ChannelAttention:  # its one argument is the input's channels, which scale
            known["channels"] = channels[0]
            args = []
        free = [name for name in names if name not in known]
        if len(args) > len(free):
            raise ValueError(f"{module.__name__} takes the args {free}; got {len(args)} values")
        values: Document = {name: known[name] for name in names if name in known}
        values |= dict(zip(free, map(self._literal, args), strict=False))
        for option in (p for p in parameters if p.kind is p.KEYWORD_ONLY):
            self.known_options.add(option.name)
            if option.name in self.options:
                values[option.name] = _checked(option, self.options[option.name])
        for name in {"c2", "out_channels"} & values.keys():
            values[name] = make_divisible(min(values[name], self.max_channels) * self.width, 8)
        if "pretrained" in names and not self.download:
            values["pretrained"] = False
        layer = module(**values)
        if repeats == 1 or "n" in names:
            return layer
        width = _probe(layer, inputs).shape[1]
        values |= {name: width for name in ("c1", "in_channels") if name in names}
        return nn.Sequential(layer, *(module(**values) for _ in range(repeats - 1)))

    def _at_scale(self, value: object) -> object:
        """A mapping with a value for each scale stands for this scale's."""
        scales = self.definition.get("scales") or {}
        if not (isinstance(value, dict) and value and value.keys() <= scales.keys()):
            return value
        if self.scale not in value:
            raise ValueError(f"{value} has no value for scale '{self.scale}'")
        return value[self.scale]

    def _literal(self, value: object) -> object:
        value = self._at_scale(value)
        if value == "nc":
            return self.definition["nc"]
        if isinstance(value, str):
            with suppress(ValueError, SyntaxError):  # YAML reads None and 1e-3 as text
                return ast.literal_eval(value)
        return value


def feature_maps(output: Maps) -> list[Maps]:
    """A row gives one map, or several."""
    return list(output) if isinstance(output, list | tuple) else [output]


@torch.no_grad()
def _probe(layer: nn.Module, inputs: Maps) -> Maps:
    try:
        return layer.eval()(inputs)
    except RuntimeError as error:
        shapes = [tuple(x.shape[1:]) for part in feature_maps(inputs) for x in feature_maps(part)]
        raise ValueError(f"it can't take inputs of shape {shapes} (at {_PROBE_SIZE} px): {error}") from error


def _checked(option: inspect.Parameter, value: object) -> object:
    """`value`, if it is of the kind that the option's default is. Otherwise `flase` would switch something on."""
    allowed = {bool: (bool,), int: (int,), float: (int, float)}.get(type(option.default))
    if allowed and type(value) not in allowed:
        raise ValueError(f"options.{option.name} is {value!r}; expected a value such as {str(option.default).lower()}")
    return value


def _find_module(name: str) -> tuple[type[nn.Module], bool]:
    """The class that a row names, and whether the engine's `parse_model` knows it."""
    if registered := find_module(name):
        return registered, False
    if name.startswith("torchvision.ops."):
        import torchvision

        found = getattr(torchvision.ops, name.removeprefix("torchvision.ops."), None)
        engine_builds_it = True
    elif name.startswith("nn."):
        found = getattr(nn, name.removeprefix("nn."), None)
        engine_builds_it = True
    else:
        places = (engine_modules, engine_modules.block, engine_modules.conv, engine_modules.transformer)
        found = next((getattr(place, name) for place in places if hasattr(place, name)), None)
        engine_builds_it = hasattr(tasks, name)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        hint = did_you_mean(name, [*MODULES, *OWN_MODULES, *engine_modules.__all__])
        raise ValueError(
            f"unknown module '{name}'.{hint} If it is your own, "
            "import the file that registers it first, or pass plugins=that_file.py"
        )
    return found, engine_builds_it


def _scaling(definition: Document) -> tuple[str, float, float, float]:
    scales = definition.get("scales")
    if not scales:
        return "n", definition.get("depth_multiple", 1.0), definition.get("width_multiple", 1.0), float("inf")
    scale = definition.get("scale") or next(iter(scales))
    if scale not in scales:
        raise ValueError(f"scale '{scale}' is not among its scales: {', '.join(scales)}")
    if not isinstance(scales[scale], list) or len(scales[scale]) != 3:
        raise ValueError(f"scales.{scale} must be [depth, width, max_channels]")
    return scale, *scales[scale]


def _parse_activation(text: str | None) -> nn.Module:
    """`nn.LeakyReLU(0.1)` and the like, without running the text."""
    if text is None:
        return Conv.default_act
    match = re.fullmatch(r"(?:torch\.)?nn\.(\w+)\(.*\)", text)
    if not match or match[1] not in nn.modules.activation.__all__:
        raise ValueError(f"activation must be one of torch.nn's, such as nn.ReLU(); got {text}")
    call = ast.parse(text, mode="eval").body
    assert isinstance(call, ast.Call)
    options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    return getattr(nn, match[1])(*map(ast.literal_eval, call.args), **options)


@contextmanager
def _limited_parameters() -> Iterator[None]:
    """A parameter is counted when it is registered, before anything fills its memory."""
    total = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        if (total := total + parameter.numel()) > MOST_PARAMETERS:
            raise ValueError(f"the model would have over {MOST_PARAMETERS:,} parameters")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


@contextmanager
def _default_activation(activation: nn.Module) -> Iterator[None]:
    previous, Conv.default_act = Conv.default_act, activation
    try:
        yield
    finally:
        Conv.default_act = previous
