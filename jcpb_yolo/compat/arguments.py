"""Between our settings and the namespace that Ultralytics' parts take."""

from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo.files import Document
from jcpb_yolo.settings import Settings


def engine_values(settings: Settings) -> Document:
    """All of Ultralytics' keys, and none of ours."""
    own = settings.as_dict()
    return {key: own.get(key, default) for key, default in DEFAULT_CFG_DICT.items()}
