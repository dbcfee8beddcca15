"""Giving upright labels their angles and widths, from what a model sees in several turns of each image."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import torch
from ultralytics.utils import TQDM

from jcpb_yolo import processes
from jcpb_yolo.backends.base import Network
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detect.detector import Detector
from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import box_corners, polygon_overlaps, rotated_iou
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.warping import WarpedScene, placed, squared
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.losses.upright import bounds_along, fitted, mean_boxes
from jcpb_yolo.settings import DetectorSettings
from jcpb_yolo.zoom.rule import Zoom, ZoomRule
from jcpb_yolo.zoom.training import span_of

_LEAST_SCORE, _NMS_IOU = 0.01, 0.6  # the label says that an object is there, so a faint box will do
# A network's angles lean toward the image's axes or away from them. Views 45° apart lean opposite ways.
ALL_TURNS = ((0, False), (45, True), (90, True), (135, False))  # degrees, and whether it is mirrored
Turns = Sequence[tuple[int, bool]]
_LEAST_FIT = 0.5  # the IoU of a box's bounds with its label
_MOST_VOTES = 8
_FIT_POWER = 6
_FEWEST_TO_CALIBRATE, _CALIBRATION_ROUNDS = 30, 8


class Guesses(NamedTuple):
    """For each of an image's labels."""

    boxes: np.ndarray  # (N, 5); the label itself where the model sees nothing
    is_seen: np.ndarray
    agreement: np.ndarray  # the mean IoU of the boxes that voted with their mean


class Oriented(NamedTuple):
    sample: Sample  # labels that the model doesn't see stay upright
    confidence: np.ndarray  # (N,) from 0 to 1; 1 for a label that was oriented before


def orient(
    samples: list[Sample], network: Network, settings: DetectorSettings, turns: Turns = ALL_TURNS[:2]
) -> list[Oriented]:
    """Under torchrun, every process does a share and gets them all."""
    wanted = [index for index, sample in enumerate(samples) if sample.has_upright]
    if not wanted:
        return [Oriented(sample, np.ones(len(sample.classes))) for sample in samples]
    own = dict(_guesses(samples, wanted[processes.RANK :: processes.COUNT], network, settings, turns))
    guesses = {index: part[index] for part in processes.gathered(own) for index in part}
    factors = _size_factors([samples[index] for index in wanted], [guesses[index] for index in wanted])
    return [
        _oriented(sample, guesses[index], factors)
        if index in guesses
        else Oriented(sample, np.ones(len(sample.classes)))
        for index, sample in enumerate(samples)
    ]


def _guesses(
    samples: list[Sample], indices: list[int], network: Network, settings: DetectorSettings, turns: Turns
) -> Iterator[tuple[int, Guesses]]:
    settings = replace(settings, conf=_LEAST_SCORE, class_conf=None, iou=_NMS_IOU, classes=None)
    detector = Detector.for_run(network, settings)
    detector.selection = replace(detector.selection, agnostic=True, every_class=False)
    scaling = settings.scaling(network.profile.scaling)
    turned = (request for index in indices for request in _turned(samples[index], index, detector.rule, scaling, turns))
    with closing(detector.run(turned)) as requests:
        by_sample = groupby(requests, lambda request: request.index)
        for index, own in TQDM(by_sample, desc="Orienting labels", total=len(indices)):
            yield index, _voted(samples[index].boxes, Detections.concatenate(list(map(_votes, own))))


def _turned(sample: Sample, index: int, rule: ZoomRule, scaling: PixelMapping, turns: Turns) -> Iterator[SceneRequest]:
    """The sample's image in each turn, at the zoom that training would show it in."""
    scene = open_scene(sample.image, scaling)  # it closes when its last request is dropped
    if scene.size != sample.size:
        scene = squared(scene, scaling.antialias)
    profile = rule.profile
    if profile.source_size:
        zoom = profile.input_size / span_of(sample, profile)
    else:
        zoom = (rule.settled(sample.size, None) or rule.as_in_training(sample.size)).zoom
    for degrees, is_mirrored in turns:
        linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] * (-1 if is_mirrored else 1, 1)
        turned = WarpedScene(scene, *placed(linear.round(12), scene.size), scaling.antialias)
        wanted = shapely.multipoints(projected(turned.matrix, sample.boxes[:, :2]))
        yield SceneRequest(turned, str(sample.image), index, scale=Zoom(zoom, "size"), wanted=wanted)


def _votes(request: SceneRequest) -> Detections:
    if request.failure:
        raise request.failure
    assert isinstance(request.scene, WarpedScene)
    return request.detections.transformed(np.linalg.inv(request.scene.matrix))


def _voted(labels: np.ndarray, found: Detections) -> Guesses:
    """Each box votes for the label that it fits best."""
    voter, label, _ = polygon_overlaps(found.corners, box_corners(labels))
    bounds = bounds_along(torch.from_numpy(found.boxes[voter]), torch.from_numpy(labels[label]))
    fit = rotated_iou(bounds.numpy(), labels[label], aligned=True)
    best_fit = np.full(len(found), _LEAST_FIT)
    np.maximum.at(best_fit, voter, fit)
    weight = found.scores[voter] * fit**_FIT_POWER
    order = np.lexsort((-weight, label))
    order = order[(fit == best_fit[voter])[order]]
    rank = np.arange(len(order)) - np.searchsorted(label[order], label[order])
    order = order[rank < _MOST_VOTES]
    places = label[order], rank[rank < _MOST_VOTES]

    votes = np.repeat(labels[:, None], _MOST_VOTES, 1)
    votes[places] = found.boxes[voter[order]]
    weights = np.zeros(votes.shape[:2])
    weights[places] = weight[order]
    is_seen = weights[:, 0] > 0
    weights[~is_seen, 0] = 1
    is_like_first = _ious_with(votes, votes[:, 0]) > _LEAST_FIT  # the mean of a box and its mirror image is neither
    boxes = mean_boxes(torch.from_numpy(votes), torch.from_numpy(weights * is_like_first)).numpy()
    return Guesses(boxes, is_seen, np.average(_ious_with(votes, boxes), 1, weights))


def _ious_with(votes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return rotated_iou(votes.reshape(-1, 5), np.repeat(boxes, votes.shape[1], 0), aligned=True).reshape(votes.shape[:2])


def _size_factors(samples: list[Sample], guesses: list[Guesses]) -> np.ndarray:
    """(classes, 2): by what the guesses' lengths and widths are usually off, as all labels of a class together show."""
    is_used = np.concatenate([own.is_seen & (sample.slack > 0) for sample, own in zip(samples, guesses, strict=True)])
    classes = np.concatenate([sample.classes for sample in samples])
    labels = np.concatenate([sample.boxes for sample in samples])
    slack = np.concatenate([sample.slack for sample in samples])
    boxes = np.concatenate([own.boxes for own in guesses])
    factors = np.ones((classes.max() + 1, 2))
    for category in np.flatnonzero(np.bincount(classes[is_used]) >= _FEWEST_TO_CALIBRATE):
        own = is_used & (classes == category)
        for _ in range(_CALIBRATION_ROUNDS):
            solved = _fitted(boxes[own], factors[category], labels[own], slack[own])
            factors[category] = np.median(solved[:, 2:4] / boxes[own, 2:4], axis=0)
    return factors


def _fitted(guesses: np.ndarray, factors: np.ndarray, labels: np.ndarray, slack: np.ndarray) -> np.ndarray:
    resized = np.column_stack([guesses[:, :2], guesses[:, 2:4] * factors, guesses[:, 4]])
    return fitted(*map(torch.from_numpy, (resized, labels, slack))).numpy()


def _oriented(sample: Sample, guesses: Guesses, factors: np.ndarray) -> Oriented:
    assert sample.upright is not None
    boxes = _fitted(guesses.boxes, factors[sample.classes], sample.boxes, sample.slack)
    is_solved = sample.upright & guesses.is_seen
    corners = np.where(is_solved[:, None, None], box_corners(boxes), sample.corners)
    confidence = guesses.agreement * rotated_iou(boxes, guesses.boxes, aligned=True) * guesses.is_seen
    result = replace(sample, corners=corners, upright=sample.upright & ~is_solved)
    return Oriented(result, np.where(sample.upright, confidence, 1.0))
