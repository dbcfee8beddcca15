"""Keeping only objects of the wanted size."""

from dataclasses import replace

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings


def of_wanted_size(prediction: Prediction, settings: SourceSettings) -> Prediction:
    if not (settings.length or settings.width):
        return prediction
    is_wanted = has_wanted_size(prediction, settings)
    outlines = None if prediction.outlines is None else prediction.outlines[is_wanted]
    return replace(prediction, detections=prediction.detections[is_wanted], outlines=outlines)


def has_wanted_size(prediction: Prediction, settings: SourceSettings) -> np.ndarray:
    if not (settings.length or settings.width):
        return np.ones(len(prediction.detections), bool)
    if settings.gsd:
        length, width = prediction.detections.boxes[:, 2:4].T * settings.gsd
    elif (outlines := prediction.on_the_map) is not None:
        length, width, _ = Measures.of(outlines)
    else:
        raise InputError(f"{prediction.source.name} is on no map, so length= and width= need gsd=, in metres per pixel")
    is_wanted = np.ones(len(length), bool)
    for metres, limits in ((length, settings.length), (width, settings.width)):
        if limits:
            is_wanted &= (metres >= limits[0]) & (metres <= limits[1])
    return is_wanted
