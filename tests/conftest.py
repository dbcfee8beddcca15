import os
import shutil

import pytest
import torch
from filelock import FileLock

from jcpb_yolo.data.synthetic import write_dataset
from tests.helpers import QUICK, SHARED
from tests.pretend_cuda import pretend_cuda

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported; its kernels then run on CPU tensors


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests leave the user's cache alone. Workers share one."""
    own = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gpu():
    """`device=0` runs on the CPU under CUDA's rules. This is the record of what it was asked to do."""
    with pretend_cuda() as record:
        yield record


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"the real datasets and samples are not at {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Enough generated scenes to learn from."""
    return write_dataset(tmp_path_factory.mktemp("scenes"), {"train": 256, "val": 24}, 128)


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("few"), {"train": 8, "val": 4}, 128, seed=1)


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The weights of a model that really finds the generated objects. One worker trains it, and each gets a copy."""
    from jcpb_yolo import YOLO

    own = tmp_path_factory.getbasetemp()
    common = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "trained-once"
    schedule = {"epochs": 14, "warmup_epochs": 2, "close_mosaic": 4, "scale": 0.2, "val": False}
    with FileLock(f"{common}.lock"):
        if not common.exists():
            YOLO("jcpb-n.yaml").train(data=scenes, imgsz=128, save_dir=common, **schedule)
    return shutil.copytree(common, own / "trained") / "weights/best.pt"


@pytest.fixture(scope="session")
def exported(trained):
    from jcpb_yolo import YOLO

    return YOLO(trained).export(format="onnx")


@pytest.fixture(scope="session")
def stock_weights(few_scenes, tmp_path_factory):
    """A pickled checkpoint, trained and written by stock Ultralytics."""
    import ultralytics

    import jcpb_yolo.compat  # noqa: F401 - keeps it from downloading a font

    model = ultralytics.YOLO("yolo26n-obb.yaml")
    model.train(data=few_scenes, project=tmp_path_factory.mktemp("stock"), **QUICK)
    return model.trainer.best
