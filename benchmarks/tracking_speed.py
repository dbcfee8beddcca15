"""The time that tracking and counting 300 objects takes for each frame, without the network.

python benchmarks/tracking_speed.py PHOTO

Cars drive along 20 lanes over a 1920 × 1080 picture, at 30 frames a second, across four lines and two zones.
"""

import sys
import time
from collections import defaultdict
from contextlib import contextmanager

import cv2
import numpy as np
import shapely

from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.tracking.camera import Camera
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.tracker import Tracker
from jcpb_yolo.tracking.tracker_settings import TrackerSettings

SIZE, RATE, LANES, CARS_IN_LANE = (1920, 1080), 30, 20, 15
FRAMES, WARM_UP = 400, 50


def cars_at(step, rng):
    lanes, places = np.divmod(np.arange(LANES * CARS_IN_LANE), CARS_IN_LANE)
    speeds = np.where(lanes % 2, 1, -1) * (2 + lanes / 10)
    boxes = np.tile([0.0, 0, 32, 14, 0], (len(lanes), 1))
    boxes[:, 0] = (places * SIZE[0] / CARS_IN_LANE + speeds * step) % SIZE[0]
    boxes[:, 1] = 60 + 50 * lanes
    boxes += rng.normal(0, 1, boxes.shape) * (0.6, 0.6, 1.0, 0.6, 0.03)
    return Detections(boxes, rng.uniform(0.6, 0.9, len(boxes)), np.zeros(len(boxes), int))


def main(photo):
    image = cv2.resize(cv2.imread(photo), SIZE, interpolation=cv2.INTER_AREA)
    marks = [Mark("line", f"at {x}", shapely.LineString([(x, 0), (x, SIZE[1])])) for x in (300, 700, 1100, 1500)]
    marks += [Mark("zone", f"from {x}", shapely.box(x, 0, x + 400, SIZE[1])) for x in (200, 1200)]
    counter = TrafficCounter(marks, Ground.by_gsd(0.14), np.eye(3))
    tracker = Tracker(TrackerSettings(), 1)
    camera = Camera()
    rng = np.random.default_rng(0)
    seconds = defaultdict(list)

    @contextmanager
    def timed(name):
        start = time.process_time()
        yield
        seconds[name].append(time.process_time() - start)

    for step in range(FRAMES):
        found = cars_at(step, rng)
        with timed("Following the camera"):
            motion = camera.update(image, SIZE, found.corners)
        with timed("Tracking"):
            result = tracker.update(found, image, SIZE, step / RATE, motion)
        with timed("Counting"):
            counter.update(result, Frame(image, step + 1, RATE, 0, step / RATE), camera.pose)
            counter.take_ended()
    for name, own in seconds.items():
        print(f"{name}: {1000 * np.mean(own[WARM_UP:]):.1f} ms of processor time a frame")


if __name__ == "__main__":
    main(sys.argv[1])
