import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from jcpb_yolo import InputError
from jcpb_yolo.errors import SourcesFailed
from tests.helpers import ROOT, BrightBoxFinder, outputs_in, painted, put, put_video, python, run_finder

OUT = Path("runs/obb/predict")
EVERYTHING = dict.fromkeys(("save", "save_txt", "save_csv", "save_json", "save_dota"), True)
WITH_HELPERS = os.environ | {"PYTHONPATH": str(ROOT)}


def frames(count):
    return [painted((96, 64), [[30 + i % 30, 30, 30, 10, i / 9]]) for i in range(count)]


@pytest.fixture
def archive():
    for index, image in enumerate(frames(12)):
        put(f"in/{index // 5}/{index}.png", image)
    put_video("in/1/clip.avi", frames(6))
    put("in/1/broken.jpg", b"not an image")


@pytest.mark.parametrize("renames", [[12, 7], pytest.param([3, 4, 5, 6, 9, 4, 8, 5], marks=pytest.mark.slow)])
def test_a_killed_folder_job_resumes_and_writes_what_an_unbroken_one_does(archive, exported, renames):
    command = [
        "-m",
        "jcpb_yolo",
        "predict",
        f"model={exported}",
        "source=in",
        "conf=0.001",
        "max_det=5",
        "batch=1",
        *EVERYTHING,
    ]
    whole = python(*command, "name=whole")
    assert (whole.returncode, "1 of 14 sources failed" in whole.stderr, "broken.jpg" in whole.stderr) == (1, True, True)
    killer = "import runpy, tests.faults.killer; runpy.run_module('jcpb_yolo', run_name='__main__')"
    for attempt, count in enumerate(renames):
        words = [*command[2:], *["resume"] * (attempt > 0)]
        killed = python("-c", killer, *words, env=WITH_HELPERS | {"KILL_AT": f"rename:{count}"})
        assert killed.returncode == -signal.SIGKILL
    finished = OUT / "labels/0/0.txt"
    written = finished.stat().st_mtime_ns
    resumed = python(*command, "resume=True")
    assert (resumed.returncode, resumed.stderr) == (1, whole.stderr)
    assert outputs_in(OUT) == outputs_in(OUT.with_name("whole"))
    assert len((OUT / "predictions.csv").read_text().split()) > 18
    assert finished.stat().st_mtime_ns == written
    assert "0.png" not in resumed.stdout.replace("10.png", "")


def test_resume_takes_new_changed_and_mended_files_only(archive):
    with pytest.raises(SourcesFailed):
        run_finder("in", **EVERYTHING)
    for name in ("in/1/broken.jpg", "in/0/2.png", "in/new.png"):
        put(name, frames(20)[-1])
    done = run_finder("in", resume=True, **EVERYTHING)
    assert sorted(Path(prediction.source.name).name for prediction in done) == ["2.png", "broken.jpg", "new.png"]
    assert run_finder("in", resume=True, **EVERYTHING) == []
    run_finder("in", name="whole", **EVERYTHING)
    assert outputs_in(OUT) == outputs_in(OUT.with_name("whole"))


def test_resume_never_mixes_settings_or_sources(archive, capsys):
    run_finder("in/0", save_csv=True)
    run_finder("in/2", save_csv=True)
    assert run_finder("in/0", save_csv=True, resume=True) == []
    assert len(run_finder("in/0", save_csv=True, resume=True, conf=0.5)) == 5
    assert "made with another conf=" in capsys.readouterr().out
    assert sorted(path.name for path in OUT.parent.iterdir()) == ["predict", "predict-2", "predict-3"]
    with pytest.raises(InputError, match="resume needs"):
        run_finder("in/0", resume=True)


def test_tracked_videos_resume_with_their_ids():
    put_video("in/a.avi", frames(8))
    run_finder("in", "track", save_csv=True, resume=True)
    put_video("in/b.avi", frames(5))
    assert len(run_finder("in", "track", save_csv=True, resume=True)) == 5
    run_finder("in", "track", save_csv=True, name="whole")
    assert outputs_in("runs/obb/track") == outputs_in("runs/obb/whole")


def test_a_second_interruption_keeps_the_first_attempts_rows(archive):
    class Interrupted(BrightBoxFinder):
        def __call__(self, images):
            raise KeyboardInterrupt

    run_finder("in/0", save_csv=True)
    before = outputs_in(OUT)
    put("in/0/00.png")
    with pytest.raises(KeyboardInterrupt):
        run_finder("in/0", network=Interrupted(), save_csv=True, resume=True)
    assert outputs_in(OUT) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_a_playable_video(exported, stop):
    put_video("long.avi", frames(30) * 100)
    command = [sys.executable, "-m", "jcpb_yolo", "predict", f"model={exported}", "source=long.avi"]
    as_in_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **as_in_a_terminal) as process:
        next(line for line in process.stdout if "frame 20/" in line)
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == 130
    capture = cv2.VideoCapture(str(OUT / "long.mp4"))
    assert 20 <= sum(1 for _ in iter(capture.grab, False)) < 3000


def test_runs_started_together_never_share_a_folder(exported):
    put("a.png")
    command = [sys.executable, "-m", "jcpb_yolo", "predict", f"model={exported}", "source=a.png"]
    assert [process.wait() for process in [subprocess.Popen(command) for _ in range(4)]] == [0] * 4
    assert len(list(OUT.parent.glob("*/a.jpg"))) == 4


@pytest.mark.parametrize("source", ["in", "long.avi"])
def test_memory_stays_flat_over_10000_images_or_frames(source):
    image = np.pad(frames(1)[0], [(0, 32), (0, 32), (0, 0)])  # 37 kB, so holding them would take 330 MB
    if source == "in":
        first = put("in/first.png", image)
        for index in range(9999):
            os.link(first, f"in/{index}.png")
    else:
        put_video(source, [image] * 10_000)
    code = f"""
import psutil
from tests.helpers import stream_finder
for count, _ in enumerate(stream_finder({source!r}, imgsz=64, save_csv=True, save_json=True), 1):
    if count % 1000 == 0:
        print(psutil.Process().memory_info().rss >> 20)
"""
    megabytes = [int(line) for line in python("-c", code, env=WITH_HELPERS, check=True).stdout.split("\n")[:10]]
    assert max(megabytes) - megabytes[0] < 15, megabytes
