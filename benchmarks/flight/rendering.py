"""A flight's frames over a real photo, with a detector's errors put on the true boxes."""

from typing import NamedTuple

import cv2
import numpy as np
from traffic import BRIDGE, RATE

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import box_corners, canonical, crop_boxes
from jcpb_yolo.geometry.boxes import projected_boxes

# White, black and grey, as most cars are, and a few colours.
PAINTS = (
    [(235, 235, 235)] * 7 + [(30, 30, 30)] * 5 + [(130, 130, 130)] * 5 + [(40, 40, 180), (150, 70, 30), (40, 170, 210)]
)
MISSED, FAINT, FALSE_ALARMS = 0.05, 0.05, 0.2  # shares of the boxes; and for each frame


class Shot(NamedTuple):
    image: np.ndarray
    found: Detections
    true: Detections  # with ids


class Flight:
    def __init__(self, cars, photo, size, gsd, has_bridge, rng):
        self.cars, self.size, self.gsd, self.has_bridge, self.rng = cars, size, gsd, has_bridge, rng
        self.ground = cv2.resize(photo, (size[0] + 200, size[1] + 200), interpolation=cv2.INTER_AREA)
        self.paints = np.array(PAINTS)[rng.integers(len(PAINTS), size=len(cars))] + rng.normal(0, 6, (len(cars), 1))
        self.phases = rng.uniform(0, 7, 4)

    def camera(self, step):
        """From metres to the frame. It drifts, shakes, turns, climbs and tilts."""
        t = step / RATE
        sway = np.sin(t / np.array([3, 4, 5, 6]) + self.phases) - np.sin(self.phases)
        matrix = np.vstack([cv2.getRotationMatrix2D((0, 0), 2 * sway[2], (1 - 0.001 * t) / self.gsd), [0, 0, 1]])
        matrix[2, :2] = 1e-4 * sway[2:]
        shift = np.divide(self.size, 2) + 15 * sway[:2] + np.sin(np.array([7, 9]) * t)
        return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]]) @ matrix

    def shot(self, step):
        camera = self.camera(step)
        middle = np.divide(self.ground.shape[1::-1], 2) * self.gsd
        to_metres = np.array([[self.gsd, 0, -middle[0]], [0, self.gsd, -middle[1]], [0, 0, 1]])
        image = cv2.warpPerspective(self.ground, camera @ to_metres, self.size, borderMode=cv2.BORDER_REFLECT)
        ids, boxes = self._in_view(step)
        boxes, visible = crop_boxes(canonical(projected_boxes(camera, boxes)), (0, 0, *self.size))
        ids, boxes = ids[visible > 0.4], boxes[visible > 0.4]
        for index, box in zip(ids, boxes, strict=True):
            paint = self.paints[index] * (1 + 0.1 * np.sin(box[0] / 70 + box[1] / 50))  # light and shade
            for part, colour in ((box, paint), (box * (1, 1, 0.45, 0.8, 1), paint * 0.7)):
                cv2.fillConvexPoly(image, (box_corners(part) * 16).astype(np.int32), colour.tolist(), shift=4)
        return Shot(image, self._detected(boxes), Detections(boxes, np.ones(len(ids)), 0 * ids, ids))

    def _in_view(self, step):
        ids = [index for index, car in enumerate(self.cars) if 0 <= step - car.first < len(car.poses)]
        rows = [(*car.poses[step - car.first], car.length, car.width) for car in (self.cars[index] for index in ids)]
        boxes = np.reshape(rows, (-1, 5))[:, [0, 1, 3, 4, 2]]
        is_shown = np.ones(len(ids), bool)
        if self.has_bridge:
            west, west_share = crop_boxes(boxes, (-999, -999, BRIDGE[0], 999))
            east, east_share = crop_boxes(boxes, (BRIDGE[1], -999, 999, 999))
            boxes = np.where(west_share[:, None] > 0, west, east)
            is_shown = np.maximum(west_share, east_share) > 0.5
        return np.array(ids, int)[is_shown], boxes[is_shown]

    def _detected(self, boxes):
        rng = self.rng
        boxes = boxes[rng.random(len(boxes)) > MISSED]
        boxes = boxes + rng.normal(0, 1, boxes.shape) * (0.6, 0.6, 1.0, 0.6, 0.03)
        scores = np.where(rng.random(len(boxes)) < FAINT, 0.18, rng.uniform(0.6, 0.9, len(boxes)))
        count = rng.poisson(FALSE_ALARMS)
        false = rng.uniform(
            (0, 0, 3.5 / self.gsd, 1.5 / self.gsd, -2), (*self.size, 5 / self.gsd, 2 / self.gsd, 2), (count, 5)
        )
        scores = np.append(scores, rng.uniform(0.1, 0.5, count))
        return Detections(canonical(np.vstack([boxes, false])), scores, np.zeros(len(scores), int))
