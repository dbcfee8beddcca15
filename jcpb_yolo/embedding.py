"""A vector for each image, from inside the model."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import deepcopy

import torch
from ultralytics.nn.tasks import BaseModel

from jcpb_yolo.backends.base import to_float_input
from jcpb_yolo.backends.torch import stride_of
from jcpb_yolo.errors import InputError
from jcpb_yolo.nn.builder import feature_maps
from jcpb_yolo.nn.devices import choose_device
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.sources.finding import SourceLike, find_sources
from jcpb_yolo.sources.reading import SourceReader, stop_at_failure
from jcpb_yolo.zoom.views import ViewPlanner

_KEYS = {"imgsz", "device", "rect", "bands", "stretch", "vid_stride", "workers", "verbose"}


def embeddings(
    model: BaseModel, source: SourceLike | None, rows: Sequence[int] | None, settings: PredictSettings
) -> Iterator[torch.Tensor]:
    """Each image is shrunk to `imgsz`, whole."""
    if idle := settings.given.keys() - _KEYS:
        raise InputError(f"{min(idle)}= is not supported in embed")
    head = len(model.model) - 1
    rows = sorted(rows or [head - 1])
    if not 0 <= rows[0] <= rows[-1] < head:
        raise InputError(f"embed={rows}: expected rows from 0 to {head - 1}")
    sources = find_sources(source)
    reader = SourceReader(
        sources, settings.scaling(model.profile.scaling), stop_at_failure, 0, frame_stride=settings.vid_stride
    )
    return _vectors(deepcopy(model).to(choose_device(settings)).eval(), reader, rows, settings)


@torch.no_grad()
def _vectors(
    model: BaseModel, reader: SourceReader, rows: list[int], settings: PredictSettings
) -> Iterator[torch.Tensor]:
    means: list[torch.Tensor] = []
    for row in rows:
        model.model[row].register_forward_hook(
            lambda _, __, output: means.append(feature_maps(output)[-1].mean((2, 3)))
        )
    planner = ViewPlanner((settings.side, settings.side), stride_of(model), rect=settings.rect)
    device = next(model.parameters()).device
    with closing(reader.requests(dict.fromkeys(range(len(reader.sources)), 0))) as requests:
        for request in requests:
            with request.scene as scene:
                image = planner.view((0, 0, *scene.size), settings.side / max(scene.size)).render(scene)
            means.clear()
            model(torch.from_numpy(to_float_input(image[None])).to(device))
            yield torch.cat(means, 1)[0].cpu()
