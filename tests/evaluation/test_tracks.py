import json
from pathlib import Path

import numpy as np
import pytest
from trackeval import metrics

from jcpb_yolo.cli import main
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.track_files import read_tracks
from jcpb_yolo.evaluation.tracks import Tracked, score_tracks
from tests.helpers import corners_of, painted, put, put_video, run_finder, true_iou


def random_tracks(seed):
    """Rows of frame, id and box: the truth, and a tracker's with jitter, misses, swaps and false alarms."""
    rng = np.random.default_rng(seed)
    true, found = [], []
    for track in range(7):
        box, velocity, own = (
            np.array([*rng.uniform(0, 60, 2), 30, 12, rng.uniform(-2, 2)]),
            rng.normal(0, 1.5, 2),
            track,
        )
        for frame in range(rng.integers(8), rng.integers(12, 30)):
            box = box + np.array([*velocity, 0, 0, 0.02])
            own += 10 * (rng.random() < 0.08)
            true.append([frame, track, *box])
            if rng.random() < 0.85:
                found.append([frame, own, *box + rng.normal(0, 1, 5) * (2, 2, 2, 1, 0.08)])
    found += [[frame, 999, *rng.uniform(0, 60, 2), 30, 12, 0] for frame in range(5, 33)]
    return np.array(true), np.array(found)


def by_trackeval(true, found):
    ids = [np.unique(rows[:, 1], return_inverse=True)[1] for rows in (true, found)]
    data = {"gt_ids": [], "tracker_ids": [], "similarity_scores": [], "num_timesteps": 33}
    for frame in range(33):
        own, other = true[:, 0] == frame, found[:, 0] == frame
        data["gt_ids"].append(ids[0][own])
        data["tracker_ids"].append(ids[1][other])
        iou = [[true_iou(a[2:], b[2:]) for b in found[other]] for a in true[own]]
        data["similarity_scores"].append(np.reshape(iou, (own.sum(), other.sum())))
    data |= {"num_gt_dets": len(true), "num_tracker_dets": len(found)}
    data |= {"num_gt_ids": ids[0].max() + 1, "num_tracker_ids": ids[1].max() + 1}
    quiet = {"PRINT_CONFIG": False}
    return (
        metrics.HOTA().eval_sequence(data)
        | metrics.Identity(quiet).eval_sequence(data)
        | metrics.CLEAR(quiet).eval_sequence(data)
    )


@pytest.mark.parametrize("seed", range(6))
def test_scores_agree_with_trackeval(seed):
    sides = random_tracks(seed)
    ours = score_tracks(*(Tracked.of(r[:, 0], r[:, 1], np.array([corners_of(box) for box in r[:, 2:]])) for r in sides))
    theirs = by_trackeval(*sides)
    for key in ("HOTA", "DetA", "AssA", "IDF1", "MOTA"):
        assert ours[key] == pytest.approx(np.mean(theirs[key]), abs=1e-6), key
    assert ours["switches"] == theirs["IDSW"] > 0


LABELS = {
    "a.csv": "\ufeffFrame;ID;cx;cy;Length;Width;angle_deg\r\n\r\n"
    + "".join(f"{t + 1};7;{40 + 4 * t};60,0;40;16;0\r\n" for t in range(6)),
    "gt.txt": "".join(f"{t + 1},3,{20 + 4 * t},52,40,16,1,1,1\n" for t in range(6)) + "1,4,0,0,9,9,0,1,1",
    "a.xml": '<annotations><track id="0" label="bar">'
    + "".join(
        f'<box frame="{t}" outside="{t // 6}" xtl="{20 + 4 * t}" ytl="52" xbr="{60 + 4 * t}" ybr="68"/>'
        for t in range(7)
    )
    + "</track></annotations>",
}


@pytest.mark.parametrize("name", LABELS)
def test_val_scores_a_runs_tracks(name):
    put_video("a.avi", [painted((160, 128), [[40 + 4 * t, 60, 40, 16, 0]]) for t in range(6)])
    run_finder("a.avi", "track", save_csv=True, imgsz=160)
    assert main(["val", "predictions=runs/obb/track/predictions.csv", f"data={put(name, LABELS[name])}"]) == 0
    scores = json.loads(Path("runs/obb/val/metrics.json").read_text())
    assert (scores["MOTA"], scores["IDF1"]) == (1, 1)
    assert scores["HOTA"] > 0.85


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,cx,cy,length,width,angle_deg", ":1: expected the columns frame, id"),
        ("1,1,0,0,9,9\n1,1,5,5,9,9", "the id 1 stands twice in frame 1"),
        ("1,1,0,0,9,9\n\n2,1,x,5,9,9", ":3: the coordinate 'x'"),
    ],
)
def test_bad_tracks_are_named(text, message):
    with pytest.raises(InputError, match=message):
        read_tracks(put("a.csv", text))
