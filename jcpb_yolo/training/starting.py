"""Where a run starts when no model is named: published weights, under a JCPB head."""

from ultralytics.nn.modules import Detect
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.checkpoint import Checkpoint, load_checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel

DEFAULT_MODEL = "jcpb-n.yaml"
DEFAULT_WEIGHTS = "yolo26n-obb.pt"
_SIZE_KEYS = ("scale", "scales", "depth_multiple", "width_multiple")


def published_weights() -> Checkpoint:
    try:
        return load_checkpoint(DEFAULT_WEIGHTS)
    except InputError as error:
        raise InputError(
            f"training starts from Ultralytics' DOTA weights, but {error}\n"
            f"Give a local copy as pretrained=path/to/{DEFAULT_WEIGHTS}, or train from scratch with pretrained=False"
        ) from error


def definition_for(weights: BaseModel) -> Document:
    """The model that keeps all of `weights`: their own body, of whatever family and scale, with our head."""
    default = load_definition(DEFAULT_MODEL)
    given = weights.yaml
    if not isinstance(weights.model[-1], Detect):
        return given if isinstance(weights, OrientedModel) else default
    *neck, (levels, *_) = given["head"]
    body = {key: given[key] for key in (*_SIZE_KEYS, "activation", "channels", "backbone") if key in given}
    settings = {key: value for key, value in default.items() if key not in (*_SIZE_KEYS, "yaml_file")}
    return settings | body | {"head": [*neck, [levels, *default["head"][-1][1:]]]}
