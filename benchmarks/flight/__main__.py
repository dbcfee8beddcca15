"""Counts, speeds and identity switches on rendered flights, beside stock's trackers on the same detections.

python benchmarks/flight PHOTO [SEED ...] [--recorded GEO_TRAX_CSV] [--ours]

A seed is 60 s of a junction with signals, queues, turns and a bridge. The camera drifts, turns, climbs and tilts.
No network runs: the detections are the true boxes with jitter, misses and false alarms.
"""

import argparse
import math
from collections import Counter, defaultdict

import cv2
import numpy as np
import shapely
from rendering import Flight
from traffic import RATE, junction, recorded

from jcpb_yolo.evaluation.tracks import Tracked, score_tracks
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.tracking.camera import Camera
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.tracker import Tracker
from jcpb_yolo.tracking.tracker_settings import TrackerSettings

STOCK = ("botsort", "bytetrack", "ocsort", "deepocsort", "fasttrack", "tracktrack")


class Ours:
    def __init__(self, flight, gates):
        first = flight.camera(0)
        marks = [Mark("line", name, shapely.LineString(projected(first, line))) for name, line in gates.items()]
        self.counter = TrafficCounter(marks, Ground.by_gsd(flight.gsd), np.eye(3))
        self.camera, self.tracker, self.size = Camera(), Tracker(TrackerSettings(), 1), flight.size

    def update(self, found, image, step):
        motion = self.camera.update(image, self.size, found.corners)
        result = self.tracker.update(found, image, self.size, step / RATE, motion)
        frame = Frame(image, step + 1, RATE, 0, step / RATE)
        self.counter.update(result, frame, None if self.camera.is_lost else self.camera.pose)
        return result.shown.ids, result.shown.boxes

    def events(self):
        """Each with its place in the first frame."""
        self.counter.end(self.tracker.tracks)
        events = [
            (event, [np.interp(event.time, own.times, axis) for axis in own.pixels.T])
            for own in self.counter.take_ended()
            for event in own.events
        ]
        is_counted = self.counter.coverage.are_counted(np.array([event.time for event, _ in events]))
        return [pair for pair, counts in zip(events, is_counted, strict=True) if counts]


class Stock:
    def __init__(self, name):
        from ultralytics.trackers.track import TRACKER_MAP
        from ultralytics.utils import YAML, IterableSimpleNamespace
        from ultralytics.utils.checks import check_yaml

        self.tracker = TRACKER_MAP[name](args=IterableSimpleNamespace(**YAML.load(check_yaml(f"{name}.yaml"))))

    def update(self, found, image, step):
        from ultralytics.engine.results import OBB

        rows = self.tracker.update(OBB(found.table().astype(np.float32), image.shape[:2]), image)
        rows = np.reshape(rows, (-1, 9))
        return rows[:, 5].astype(int), found.boxes[rows[:, 8].astype(int)]


def true_crossings(flight, gates, last_step):
    """The time, speed and place in the first frame of each, by gate and way."""
    speeds = defaultdict(list)
    for name, line in gates.items():
        ways = Mark("line", name, shapely.LineString(line)).actions
        along = (line[1] - line[0]) @ (1, 1j)
        for car in flight.cars:
            places = (car.poses[:, :2] - line[0]) @ (1, 1j) / along
            for step in np.flatnonzero(np.diff(places.imag > 0) & (places.real[1:] > 0) & (places.real[1:] < 1)):
                if 0 <= car.first + step < last_step:
                    speed = np.linalg.norm(car.poses[step + 1, :2] - car.poses[step, :2]) * RATE
                    place = projected(flight.camera(0), car.poses[step, :2])
                    speeds[name, ways[int(places.imag[step] > 0)]].append(((car.first + step) / RATE, speed, place))
    return speeds


def tracked(rows):
    frames, ids, boxes = (np.concatenate(column) for column in zip(*rows, strict=True))
    return Tracked.of(frames, ids, box_corners(boxes))


def fly(flight, gates, seconds, fps, rivals, tally):
    ours = Ours(flight, gates)
    sides = {"ours": ours} | {name: Stock(name) for name in rivals}
    rows = defaultdict(list)
    steps = range(0, int(seconds * RATE), RATE // fps)
    for step in steps:
        image, found, true = flight.shot(step)
        rows["true"].append((np.full(len(true), step), true.ids, true.boxes))
        for name, side in sides.items():
            ids, boxes = side.update(found[np.arange(len(found))], image, step)
            rows[name].append((np.full(len(ids), step), ids, boxes))
    for name in sides:
        scores = score_tracks(tracked(rows["true"]), tracked(rows[name]))
        tally.update({(name, "switches"): scores["switches"], (name, "IDF1"): scores["IDF1"]})
    counted = defaultdict(list)
    for event, place in ours.events():
        counted[event.mark.name, event.action].append((event, place))
    truth = true_crossings(flight, gates, steps[-1])
    for key in counted.keys() | truth.keys():
        tally.update(
            {"true": len(truth[key]), "counted": len(counted[key]), "off": abs(len(truth[key]) - len(counted[key]))}
        )
        for event, place in counted[key] if truth[key] else ():
            # Cars in neighbouring lanes cross at once, so the place counts too: a metre as much as 0.2 s.
            gaps = [abs(time - event.time) + flight.gsd * math.dist(at, place) / 5 for time, _, at in truth[key]]
            time, speed, _ = truth[key][np.argmin(gaps)]
            tally.update({"speed": speed, "speed off": abs(event.speed - speed)} if abs(time - event.time) < 1 else {})
    coverage = ours.counter.coverage
    tally.update({"flights": 1, "uncounted": coverage.duration - coverage.counted_seconds(0, coverage.duration)})


def report(name, tally, rivals):
    sides = ", ".join(
        f"{own} {tally[own, 'switches']} ({tally[own, 'IDF1'] / tally['flights']:.2f})" for own in ("ours", *rivals)
    )
    counts = f"counted {tally['counted']} of {tally['true']}; by gate and way {tally['off'] / tally['true']:.1%} off"
    print(f"{name}: {counts}, speeds by {tally['speed off'] / tally['speed']:.1%}")
    print(f"  {tally['uncounted']:.1f} s not counted; switches (IDF1): {sides}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("seeds", type=int, nargs="*")
    parser.add_argument("--recorded")
    parser.add_argument("--ours", action="store_true", help="leave out stock's trackers")
    parser.add_argument("--fps", type=int, nargs="*", default=[30, 5, 2])
    args = parser.parse_args()
    photo = cv2.imread(args.photo)
    rivals = () if args.ours else STOCK
    for fps in args.fps:
        tally = Counter()
        for seed in args.seeds:
            rng = np.random.default_rng(seed)
            cars, gates = junction(60, rng)
            fly(Flight(cars, photo, (960, 544), 0.14, True, rng), gates, 60, fps, rivals, tally)
        if args.seeds:
            report(f"Junction, {fps} frames a second", tally, rivals)
        if args.recorded:
            cars, gates = recorded(args.recorded)
            tally = Counter()
            fly(Flight(cars, photo, (1440, 1600), 0.15, False, np.random.default_rng(0)), gates, 5, fps, rivals, tally)
            report(f"Recorded, {fps} frames a second", tally, rivals)


if __name__ == "__main__":
    main()
