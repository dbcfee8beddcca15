"""How objects move: a Kalman filter in seconds, along and across each object's long axis.

A vehicle speeds up and brakes along that axis, and hardly slides across it. It drives round a bend as its box turns.
Distances are in units of about a car's width, taken from the object's own size, so no scale needs to be known.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jcpb_yolo.geometry.boxes import projected, turned
from jcpb_yolo.tracking.columns import Columns
from jcpb_yolo.tracking.sightings import Sightings, turn_between, whole_centres

NEAR_SQUARE = 1.3  # below this w/h, a detector's choice of long edge is not to be trusted from frame to frame
USUAL_SPEED = 6.0  # units a second: 40 km/h for a car
_UNIT = 0.65  # of the root of a box's area
_SIDEWAYS_SPEED = 0.4
_ACCELERATION = np.array([1.0, 0.35])  # along and across, over a second
_JITTER, _CUT_JITTER = 0.08, 0.4  # units
_CLOCK_ERROR = 0.05  # of a step
_TURN_RATE, _ANGLE_JITTER = 0.3, 0.05  # radians
_TAILS = 6  # Student's degrees of freedom
_STANDING_SHARE, _STANDING_SPEED = 0.5, 0.5
_JOLT_SHARE, _JOLT = 0.003, 0.5  # a bad box or a shaken camera may put an object anywhere near
_SIDEWAYS_SHARE = 0.03  # of new objects
_SURPRISE = 9.0  # squared deviations; past that, the filter has been wrong and not the box
_LONGEST_SEARCH = 4.0  # seconds; after that the search stops widening, since no far box could be likely enough
_SIZE_MEMORY = 10  # sightings


class Forecast(NamedTuple):
    """For pairs of an object and a box. Arrays (N, 2) are along and across `angles`."""

    angles: np.ndarray  # of the object's axis, half way there
    turns: np.ndarray
    steps: np.ndarray  # from where it was to the box
    misses: np.ndarray  # from where it should be
    noise: np.ndarray  # the box's variance


@dataclass
class Motion(Columns):
    """As of each object's latest sighting, in the latest frame's pixels."""

    places: np.ndarray  # (N, 2)
    velocities: np.ndarray  # (N, 2) along and across its axis
    angles: np.ndarray
    sides: np.ndarray  # (N, 2)
    whole_sightings: np.ndarray
    variances: np.ndarray  # (N, 3, 2): of the place, between place and velocity, and of the velocity
    unseen: np.ndarray  # seconds since then

    @classmethod
    def starting(cls, seen: Sightings) -> "Motion":
        boxes = seen.boxes
        count = len(boxes)
        zeros = np.zeros((count, 2))
        is_whole = seen.is_whole.astype(int)
        motion = cls(
            boxes[:, :2], zeros, boxes[:, 4], boxes[:, 2:4], is_whole, np.zeros((count, 3, 2)), np.zeros(count)
        )
        units = motion.units[:, None]
        motion.variances[:, 0] = (units * np.where(seen.is_whole, _JITTER, _CUT_JITTER)[:, None]) ** 2
        motion.variances[:, 2] = (units * motion.by_axis(np.array([USUAL_SPEED, _SIDEWAYS_SPEED]))) ** 2
        return motion

    @property
    def units(self) -> np.ndarray:
        return _UNIT * np.sqrt(self.sides[:, 0] * self.sides[:, 1])

    @property
    def has_axis(self) -> np.ndarray:
        return (self.sides[:, 0] > NEAR_SQUARE * self.sides[:, 1]) & (self.whole_sightings > 0)

    @property
    def frame_velocities(self) -> np.ndarray:
        return turned(self.velocities, self.angles)

    def by_axis(self, values: np.ndarray) -> np.ndarray:
        """(N, 2) from a value along and one across. An object without an axis has the first both ways."""
        return np.where(self.has_axis[:, None], values, values[0])

    def follow_camera(self, matrix: np.ndarray) -> None:
        matrix = matrix / matrix[2, 2]
        zoom = math.sqrt(abs(np.linalg.det(matrix[:2, :2])))
        self.places = projected(matrix, self.places)
        self.velocities = self.velocities * zoom
        self.angles = self.angles + math.atan2(matrix[1, 0], matrix[0, 0])
        self.sides = self.sides * zoom
        self.variances = self.variances * zoom**2

    def expected_places(self) -> np.ndarray:
        return self.places + self.frame_velocities * self.unseen[:, None]

    def expected_variances(self) -> np.ndarray:
        time = self.unseen[:, None]
        place, between, velocity = self.variances.swapaxes(0, 1)
        drift = (self.units[:, None] * self.by_axis(_ACCELERATION)) ** 2 * time
        grown = [
            place + 2 * time * between + time**2 * (velocity + drift / 3),
            between + time * (velocity + drift / 2),
            velocity + drift,
        ]
        return np.stack(grown, 1)

    def reaches(self) -> np.ndarray:
        """How far from its expected place each object may be."""
        driven = np.hypot(*self.velocities.T) * self.unseen
        spread = np.sqrt(self.expected_variances()[:, 0].max(1))
        spread /= np.maximum(self.unseen / _LONGEST_SEARCH, 1) ** 1.5
        return 3.5 * spread + driven / 2 + 1.5 * self.units

    def forecast(self, seen: Sightings) -> Forecast:
        """Row by row."""
        boxes = seen.boxes
        is_whole = seen.is_whole
        time = self.unseen
        has_turn = self.has_axis & is_whole & (boxes[:, 2] > NEAR_SQUARE * boxes[:, 3])
        spread = _TURN_RATE * time + _ANGLE_JITTER
        turns = (turn_between(self.angles, boxes[:, 4]) * has_turn).clip(-3 * spread, 3 * spread)
        turns *= np.minimum(1.3 - _ANGLE_JITTER / spread, 1)  # between close frames, most of a turn is jitter
        angles = self.angles + turns / 2
        centres = whole_centres(boxes, seen.outward, self.sides, self.angles)
        steps = turned(centres - self.places, -angles)
        driven = self.velocities * time[:, None]
        jitter = self.units * np.where(is_whole, _JITTER, _CUT_JITTER)
        noise = jitter[:, None] ** 2 + (_CLOCK_ERROR * driven) ** 2
        noise[:, 0] += (is_whole * (boxes[:, 2] - self.sides[:, 0]) / 2) ** 2  # the rest of it may be hidden
        return Forecast(angles, turns, steps, steps - driven, noise)

    def likelihoods(self, seen: Sightings, is_new: np.ndarray) -> np.ndarray:
        """Row by row: the density of the box's place, per square unit, times the odds that its angle gives."""
        forecast = self.forecast(seen)
        area = self.units[:, None] ** 2
        variances = self.expected_variances()[:, 0] + forecast.noise
        moving = _density(forecast.misses**2 / variances, variances / area)
        standing = _density(forecast.steps**2 / (2 * forecast.noise), 2 * forecast.noise / area)
        speeds = np.hypot(*self.velocities.T) / self.units
        share = _STANDING_SHARE * np.exp(-0.5 * (speeds / _STANDING_SPEED) ** 2)
        any_way = (_JOLT**2 * area + is_new[:, None] * variances[:, :1]).repeat(2, 1)
        stray = np.where(is_new, _SIDEWAYS_SHARE, _JOLT_SHARE) * _density(forecast.misses**2 / any_way, any_way / area)

        spread = _TURN_RATE * self.unseen + _ANGLE_JITTER
        turns = turn_between(self.angles, seen.boxes[:, 4])
        by_angle = 0.05 + math.sqrt(math.pi / 2) / spread * (1 + (turns / spread) ** 2 / _TAILS) ** (-_TAILS / 2)
        return (share * standing + (1 - share) * moving + stray) * np.where(
            self.has_axis & seen.is_whole, by_angle, 2.0
        )

    def update(self, rows: np.ndarray, seen: Sightings) -> np.ndarray:
        """Take these objects' boxes. Returns how far each has come, in units."""
        own = self.take(rows)
        forecast = own.forecast(seen)
        place, between, velocity = own.expected_variances().swapaxes(0, 1)
        excess = np.maximum(forecast.misses**2 / _SURPRISE - place - forecast.noise, 0)
        time = np.maximum(own.unseen, 0.2)[:, None]
        place = place + excess
        between = between + excess / time
        velocity = velocity + excess / time**2
        gain = place / (place + forecast.noise)
        velocity_gain = between / (place + forecast.noise)
        self.places[rows] = own.places + turned(forecast.steps - (1 - gain) * forecast.misses, forecast.angles)
        self.velocities[rows] = own.velocities + velocity_gain * forecast.misses
        self.variances[rows] = np.stack(
            [(1 - gain) * place, (1 - gain) * between, velocity - velocity_gain * between], 1
        )
        self.angles[rows] = own.angles + forecast.turns
        self.unseen[rows] = 0
        self._learn_shapes(rows, own, seen)
        return np.hypot(*forecast.steps.T) / own.units

    def _learn_shapes(self, rows: np.ndarray, before: "Motion", seen: Sightings) -> None:
        is_taken = seen.is_whole | (before.whole_sightings == 0)
        self.whole_sightings[rows] += seen.is_whole
        share = is_taken / self.whole_sightings[rows].clip(1, _SIZE_MEMORY)
        self.sides[rows] += share[:, None] * (seen.boxes[:, 2:4] - before.sides)
        # Without an axis so far, it takes the box's, and goes on in the same direction.
        is_reset = is_taken & ~before.has_axis
        reset = rows[is_reset]
        turns = turn_between(self.angles[reset], seen.boxes[is_reset, 4])
        self.angles[reset] += turns
        self.velocities[reset] = turned(self.velocities[reset], -turns)
        self.variances[reset] = self.variances[reset].max(2, keepdims=True)


def _density(deviations: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Student's t in the plane, from squared `deviations` (N, 2)."""
    base = 1 + (deviations[:, 0] + deviations[:, 1]) / _TAILS
    return base ** (-1 - _TAILS / 2) / (2 * math.pi * np.sqrt(variances[:, 0] * variances[:, 1]))
