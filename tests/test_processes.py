"""Two CPU processes over gloo, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.checkpoint import load_checkpoint
from tests.helpers import QUICK, TINY_MODEL, outputs_in, put, put_video, python, read_image
from tests.training.test_training import same_weights

TORCHRUN = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
TWO = [*TORCHRUN, "--standalone", "--nproc-per-node=2"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
WATCHER = """
import hashlib, os
from torch.optim.optimizer import register_optimizer_step_post_hook
from jcpb_yolo.data.augment import TrainingViews

def note(kind, text):
    with open(f"{kind}{os.environ['RANK']}.txt", "a") as file:
        print(text, file=file)

def note_weights(optimizer, *_):
    tensors = (p.detach().numpy().tobytes() for group in optimizer.param_groups for p in group["params"])
    note("weights", hashlib.md5(b"".join(tensors)).hexdigest())

register_optimizer_step_post_hook(note_weights)
view = TrainingViews.__getitem__
TrainingViews.__getitem__ = lambda self, key: note("views", f"{key[0]}:{key[1]}") or view(self, key)
"""


def assert_ranks_shared_the_views_and_kept_equal_weights(epochs):
    first, second = (Path(f"weights{rank}.txt").read_text().split() for rank in (0, 1))
    assert first == second
    assert len(set(first)) == 2 * epochs
    views = [view for rank in (0, 1) for view in Path(f"views{rank}.txt").read_text().split()]
    assert sorted(views) == [f"{epoch}:{index}" for epoch in range(epochs) for index in range(8)]
    assert [path.name for path in Path("runs/obb").iterdir()] == ["train"]
    assert len(Path("runs/obb/train/results.csv").read_text().split()) == 1 + epochs


def test_a_list_of_devices_trains_in_as_many_processes(few_scenes):
    model = YOLO(
        put("tiny.yaml", TINY_MODEL),
        plugins=put("watcher.py", f"import os\nif 'RANK' in os.environ: exec({WATCHER!r})"),
    )
    metrics = model.train(data=few_scenes, device="cpu,cpu", **QUICK | {"epochs": 2, "nbs": 4, "plots": True})
    assert_ranks_shared_the_views_and_kept_equal_weights(2)
    assert (metrics.card.as_dict()["images"], model.names[0]) == (4, "ship")
    assert load_checkpoint("runs/obb/train/weights/last.pt").training is None


def test_a_list_of_devices_needs_no_tcp_store_and_ends_if_one_process_fails(few_scenes, capfd):
    """torch for Windows can't make the store that torchrun asks for."""
    plugin = """
import os, torch.distributed
from jcpb_yolo.training.loop import Trainer
if "RANK" in os.environ:
    torch.distributed.TCPStore.__init__ = None
if os.environ.get("RANK") == "1":
    Trainer._validate = lambda self: os._exit(3)
"""
    model = YOLO(put("tiny.yaml", TINY_MODEL), plugins=put("windows.py", plugin))
    with pytest.raises(ChildProcessError, match="failed"):
        model.train(data=few_scenes, device="cpu,cpu", **QUICK)
    assert "Training on 8 images" in capfd.readouterr().out


def test_what_other_processes_would_lose_is_refused(few_scenes):
    model = YOLO(put("tiny.yaml", TINY_MODEL))
    model.add_callback("on_train_start", print)
    with pytest.raises(InputError, match="torchrun"):
        model.train(data=few_scenes, device="cpu,cpu")
    with pytest.raises(InputError, match="torchrun"):
        model.val(data=few_scenes, device="cpu,cpu")


@pytest.mark.slow
def test_two_machines_train_one_two_stage_model(few_scenes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    keys = QUICK | {"model": "relation-rcnn-n.yaml", "data": few_scenes, "pretrained": False, "nbs": 4, "epochs": 2}
    command = [
        "-m",
        "jcpb_yolo",
        "train",
        f"plugins={put('watcher.py', WATCHER)}",
        *(f"{k}={v}" for k, v in keys.items()),
    ]
    nodes = [
        subprocess.Popen([sys.executable, *TORCHRUN, *meeting, f"--node-rank={i}", *command], env=ONE_THREAD)
        for i in (0, 1)
    ]
    assert [node.wait() for node in nodes] == [0, 0]
    assert_ranks_shared_the_views_and_kept_equal_weights(2)


@pytest.mark.slow
def test_a_killed_run_of_two_processes_resumes_to_the_same_weights(few_scenes):
    keys = QUICK | {"model": put("tiny.yaml", TINY_MODEL), "data": few_scenes, "epochs": 4}
    command = [*TWO, "-m", "jcpb_yolo", "train", *(f"{key}={value}" for key, value in keys.items())]
    python(*command, "name=whole", env=ONE_THREAD, check=True)
    killer = Path(__file__).parent / "faults/killer.py"
    assert python(*command, f"plugins={killer}", env=ONE_THREAD | {"KILL_AT": "write:5"}).returncode
    resume = ["train", "model=runs/obb/train/weights/last.pt", "resume", "device=cpu,cpu"]
    python("-m", "jcpb_yolo", *resume, env=ONE_THREAD, check=True)
    assert same_weights("runs/obb/whole/weights/last.pt", "runs/obb/train/weights/last.pt")


def test_sharded_val_and_predict_equal_one_process_exactly(trained, exported, scenes):
    images = [read_image(path) for path in sorted((scenes.parent / "images/val").iterdir())]
    for index, image in enumerate(images):
        put(f"in/{index % 3}/{index}.png", image[: 128 - 32 * (index % 2)])
    put("in/1/empty.jpg", b"")
    put_video("in/2/clip.avi", images[:5])
    script = f"""
import os, sys, torch
from jcpb_yolo import YOLO, InputError
saved = dict(project=sys.argv[1], save_json=True, save_csv=True, save_dota=True, save_txt=True, save_conf=True)
metrics = YOLO({str(trained)!r}).val(batch=5, plots=False, **saved)
torch.save([float(metrics.box.map), metrics.angle_error], f"{{sys.argv[1]}}-{{os.environ.get('RANK', 0)}}.pt")
for name, model in (("torch", {str(trained)!r}), ("onnx", {str(exported)!r})):
    try:
        YOLO(model).predict("in", name=name, save=True, **saved)
    except InputError as error:
        print("failed:", error)
"""
    alone = python(put("job.py", script), "alone", env=ONE_THREAD, check=True)
    shared = python(*TWO, "job.py", "shared", env=ONE_THREAD, check=True)
    assert outputs_in("shared") == outputs_in("alone")
    assert len(Path("shared/torch/predictions.csv").read_text().split()) > 30
    assert torch.load("alone-0.pt") == torch.load("shared-0.pt") == torch.load("shared-1.pt")
    assert shared.stdout.count("failed: 1 of 26 sources") == alone.stdout.count("failed: 1 of 26 sources") == 2
    assert shared.stdout.count(".png: ") < alone.stdout.count(".png: ")
