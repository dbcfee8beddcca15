"""Counts, speeds and identity switches on a video with known motion, beside stock Ultralytics' tracker.

python benchmarks/flight.py WEIGHTS PHOTO PIXEL_LABELS [SEED] [FOLDER]

Cars cut from a real photo drive over it in six lanes, some of them stopping on the line, while the camera drifts,
turns, climbs and tilts. The photo's own cars stand still. FOLDER keeps the video and the results.
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import csv
import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo import YOLO
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.geometry import fit_boxes
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.drawing import upright_crop
from jcpb_yolo.imagery.scenes import ArrayScene
from jcpb_yolo.imagery.video import video_file

SIZE, FPS, FRAMES = (640, 480), 15, 450
CAR_PIXELS, CAR_METRES = 36, 4.5
GSD, LINE_X = CAR_METRES / CAR_PIXELS, 320
LANES = [150, 180, 210, 270, 300, 330]


def camera(frame, origin):
    """From the photo to a frame."""
    t = frame / FPS
    matrix = np.vstack([cv2.getRotationMatrix2D((320, 240), 4 * np.sin(t / 5), 1 - 0.003 * t), [0, 0, 1]])
    matrix[:2, 2] += 25 * np.sin(t / 3) + np.sin(7 * t), 18 * np.sin(t / 4) + np.sin(9 * t)
    matrix[2, :2] = 4e-5 * np.sin(t / 4), 6e-5 * np.sin(t / 6)
    return matrix @ [[1, 0, -origin[0]], [0, 1, -origin[1]], [0, 0, 1]]


def traffic(rng):
    """Each car's x in every frame, and its y, in the first frame's pixels."""
    cars, frames = [], np.arange(FRAMES)
    for lane, y in enumerate(LANES):
        step, way, start = rng.uniform(25, 70) / 3.6 / GSD / FPS, 1 if lane < 3 else -1, rng.integers(20)
        while start < FRAMES - 450 / step - 45:
            wait = 40 * (rng.random() < 0.2)
            arrival = start + 420 / step
            distance = step * (np.minimum(frames, arrival) + np.maximum(frames - arrival - wait, 0) - arrival)
            cars.append({"x": LINE_X + way * distance, "y": y, "way": way, "step": step, "waits": bool(wait)})
            start += wait + rng.uniform(90, 250) / step
    return cars


def render(photo, labels, rng):
    image, rows = cv2.imread(photo), np.loadtxt(labels)
    corners = rows[rows[:, 0] == 0, 1:9].reshape(-1, 4, 2)
    is_whole = ((corners > 5) & (corners < np.subtract(image.shape[1::-1], 5))).all((1, 2))  # not cut by the border
    boxes = fit_boxes(corners[is_whole])
    gain = CAR_PIXELS / np.median(boxes[:, 2])
    image, boxes = cv2.resize(image, None, fx=gain, fy=gain, interpolation=cv2.INTER_AREA), boxes * [*[gain] * 4, 1]
    origin, cars = (np.array(image.shape[1::-1]) - SIZE) // 2, traffic(rng)
    is_in_the_way = np.abs(boxes[:, 1] - origin[1] - 240) < 125
    sprites = [upright_crop(ArrayScene(image, PixelMapping()), box) for box in boxes[rng.permutation(len(boxes))]]
    road = image[origin[1] + 130 : origin[1] + 350]
    road[:] = (
        np.median(road[:, origin[0] + 220 : origin[0] + 420], (0, 1)) + rng.normal(0, 2, road.shape[:2])[..., None]
    )
    with video_file(Path("flight.mp4"), FPS, SIZE) as add_frame:
        for frame in range(FRAMES):
            scene = image.copy()
            for index, car in enumerate(cars):
                sprite = sprites[index % len(sprites)]
                corner = np.add(origin, (car["x"][frame], car["y"])) - np.divide(sprite.shape[1::-1], 2)
                shift = np.column_stack([np.eye(2), corner])
                cv2.warpAffine(sprite, shift, scene.shape[1::-1], scene, borderMode=cv2.BORDER_TRANSPARENT)
            add_frame(cv2.warpPerspective(scene, camera(frame, origin), SIZE))
    return cars, boxes[~is_in_the_way, :2] - origin


def ids_of(results, cars, parked):
    """For each car, moving or parked, the ids that lay on it, frame by frame."""
    ids = defaultdict(list)
    for frame, result in enumerate(results):
        if result.obb.id is None or not len(result.obb):
            continue
        places = np.vstack([[(car["x"][frame], car["y"]) for car in cars], parked])
        centres = np.asarray(result.obb.xywhr)[:, :2]
        distances = np.linalg.norm(projected(camera(frame, (0, 0)), places)[:, None] - centres, axis=-1)
        for index in np.flatnonzero(distances.min(1) < CAR_PIXELS / 4):
            ids[index].append(int(result.obb.id[distances[index].argmin()]))
    return ids


def table(name):
    return list(csv.DictReader(Path(f"ours/{name}.csv").read_text().splitlines()))


def main(weights, photo, labels, seed=0):
    import ultralytics

    cars, parked = render(photo, labels, np.random.default_rng(int(seed)))
    line = {"label": "gate", "shape_type": "line", "points": [[LINE_X, 135], [LINE_X, 345]]}
    Path("lines.json").write_text(json.dumps({"shapes": [line]}))
    sides = {"stock": (ultralytics.YOLO, {}), "ours": (YOLO, {"lines": "lines.json", "gsd": GSD, "save_dir": "ours"})}
    for side, (kind, keys) in sides.items():
        start = time.perf_counter()
        ids = ids_of(kind(weights).track("flight.mp4", imgsz=640, stream=True, **keys), cars, parked)
        switches = sum(np.count_nonzero(np.diff(own)) for own in ids.values())
        print(f"{side}: {switches} identity switches on {len(ids)} cars, in {time.perf_counter() - start:.1f} s")
    for way, name in ((1, "right"), (-1, "left")):
        counted = sum(int(row["count"]) for row in table("lines") if row["direction"] == name)
        own = [car for car in cars if car["way"] == way]
        print(f"{name}: counted {counted} of {len(own)}, of which {sum(car['waits'] for car in own)} wait on the line")
    speeds = {int(row["id"]): float(row["speed_kmh"] or 0) for row in table("tracks")}
    found = {index: speeds[max(set(own), key=own.count)] for index, own in ids.items()}
    truth = {index: car["step"] * FPS * GSD * 3.6 for index, car in enumerate(cars) if not car["waits"]}
    errors = [abs(found[index] / speed - 1) for index, speed in truth.items() if index in found]
    print(f"speeds of {len(errors)} cars: off by {np.mean(errors):.1%} on average, and at most {max(errors):.1%}")
    standing = [speed for index, speed in found.items() if index >= len(cars)]
    print(f"{len(standing)} parked cars: at most {max(standing):.2f} km/h")


if __name__ == "__main__":
    files = [os.path.abspath(file) for file in sys.argv[1:4]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(sys.argv[5] if len(sys.argv) > 5 else scratch)
        main(*files, *sys.argv[4:5])
