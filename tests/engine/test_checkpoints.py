import os
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
import ultralytics

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.data.synthetic import write_dataset
from tests.helpers import CASES, QUICK, put
from tests.inference.test_outputs import full_disk


class Trap:
    def __reduce__(self):
        return os.mkdir, ("pwned",)


def test_a_run_that_the_first_release_left_unfinished_goes_on():
    """The file is that of a three-epoch run of `TINY_MODEL` on these scenes, stopped after the first."""
    data = write_dataset(Path("scenes"), {"train": 8, "val": 4}, 128, seed=1)
    file = put("old/weights/last.pt", (CASES / "format-1-unfinished.pt").read_bytes())
    stored, model, seen = torch.load(file)["training"], YOLO(file), {}
    model.add_callback("on_train_start", lambda t: seen.update(deepcopy(t.optimizer.state_dict()), steps=t.ema.updates))
    model.train(resume=True, data=data)
    assert seen["steps"] == stored["ema_updates"] > 0
    for index, state in stored["optimizer"]["state"].items():
        assert all(seen["state"][index][key].equal(value) for key, value in state.items())
    rows = Path("old/results.csv").read_text()
    assert rows.startswith(stored["results"])
    assert [len(row.split(",")) for row in rows.split()] == [len(rows.split()[0].split(","))] * 4


def test_a_checkpoint_is_plain_data(trained):
    assert torch.serialization.get_unsafe_globals_in_checkpoint(trained) == []
    assert torch.load(trained, weights_only=True)["jcpb_format"] == 1


def test_a_fused_model_saves_and_reopens(trained):
    model, image = YOLO(trained).fuse(verbose=False), torch.rand(1, 3, 64, 64)
    model.save("fused.pt")
    assert torch.allclose(YOLO("fused.pt").model(image)[0], YOLO(trained).model(image)[0], atol=1e-2)


def test_a_failed_save_leaves_the_old_file(trained):
    model, old = YOLO(trained), put("last.pt", b"old")
    with pytest.raises(OSError, match=r"could not write last\.pt"), full_disk():
        model.save(old)
    assert [file.read_bytes() for file in Path().iterdir()] == [b"old"]


def test_foreign_files_get_clear_messages_and_run_nothing(trained):
    torch.save(torch.load(trained) | {"jcpb_format": 2}, "newer.pt")
    torch.save({"model": Trap()}, "trap.pt")
    torch.save({"a": torch.ones(1)}, "other.pt")
    put("cut.pt", trained.read_bytes()[:100_000])
    put("empty.pt", b"")
    messages = {"newer": "Upgrade", "trap": "pickled code", "other": "neither", "cut": "damaged", "empty": "damaged"}
    for name, message in (messages | {"absent": "no such file"}).items():
        with pytest.raises(InputError, match=f"{name}.pt.*{message}"):
            YOLO(f"{name}.pt")
    assert not Path("pwned").exists()


@pytest.mark.parametrize("nms", [None, False])
def test_stock_weights_predict_val_and_export_in_our_convention(stock_weights, few_scenes, nms):
    image, model = few_scenes.parent / "images/val/0000.jpg", YOLO(stock_weights)
    boxes = model.predict(image, conf=1e-5, iou=1.0, nms=nms)[0].obb
    stock = ultralytics.YOLO(stock_weights).predict(image, conf=1e-5, iou=1.0, nms=nms)[0].obb
    assert boxes.conf[:20].tolist() == pytest.approx(stock.conf[:20].tolist(), rel=1e-3)
    assert torch.cdist(stock.xywhr[:20, :2], boxes.xywhr[:, :2]).amin(1).max() < 0.1
    assert (boxes.xywhr[:, 2] >= boxes.xywhr[:, 3]).all()
    assert (boxes.xywhr[:, 4].abs() <= np.pi / 2).all()
    assert model.val(plots=False, nms=nms).card.as_dict()["images"] == 4
    exported = YOLO(model.export(nms=nms)).predict(image, conf=1e-5, iou=1.0)[0].obb
    assert exported.conf[:20].tolist() == pytest.approx(boxes.conf[:20].tolist(), rel=1e-3)


def test_pretrained_carries_every_matching_stock_tensor(stock_weights, few_scenes, capsys):
    model, started = YOLO("jcpb-n.yaml"), {}
    model.add_callback(
        "on_train_start", lambda t: started.update({k: v.clone() for k, v in t.model.state_dict().items()})
    )
    model.train(data=few_scenes, pretrained=stock_weights, **QUICK)
    stock = YOLO(stock_weights).model.state_dict()
    fresh = {name for name, tensor in started.items() if name not in stock or not torch.equal(tensor, stock[name])}
    own = {"box_out", "angle_out", "quality_out", "second_look"}
    assert {name.split(".")[2] for name in fresh} == own | {"edges_out", "turn_out"}
    assert torch.equal(started["model.23.edges_out.1.weight"], stock["model.23.cv2.1.2.weight"])
    assert "row 23, JCPB: second_look, box_out, angle_out, quality_out" in capsys.readouterr().out


def test_stock_weights_fine_tune_into_a_checkpoint_of_ours(stock_weights, few_scenes):
    model = YOLO(stock_weights)
    model.train(data=few_scenes, **QUICK)
    assert torch.load(model.ckpt_path, weights_only=True)["definition"]["head"][-1][2] == "OBB26"


def test_a_stored_format_1_checkpoint_gives_its_stored_predictions():
    model = YOLO(CASES / "format-1.pt")
    (result,) = model(CASES / "rasters/11bit-in-uint16.tif", conf=0, max_det=5, merge=False)
    assert model.names == {0: "no", 1: "010", 2: "1.10", 3: "aéronef", 4: "=1+1"}
    assert result.obb.data.numpy() == pytest.approx(np.loadtxt(CASES / "format-1.txt"), abs=1e-3)
