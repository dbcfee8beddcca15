import math
from copy import deepcopy

import numpy as np
import pytest
import torch
import ultralytics
import yaml
from ultralytics.nn.tasks import OBBModel

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.transfer import matched_rows, shaped_for, transfer_weights
from jcpb_yolo.training.starting import definition_for
from tests.helpers import CASES, put, read_image

FAMILIES = {"yolo26": "jcpb-{}.yaml", "yolo11": "jcpb-{}-yolo11.yaml", "yolov8": "jcpb-{}-yolov8.yaml"}
IMAGE = torch.rand(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))


def lively(model):
    """Random weights whose boxes differ from cell to cell, in size and over all angles."""
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    with torch.no_grad():
        others = torch.rand(7, 3, 96, 128, generator=torch.Generator().manual_seed(1))  # or deep models blow up
        model.train()(torch.cat([IMAGE, others]))
        for name, weight in model.named_parameters():
            if "cv4" in name and name.endswith(".2.weight"):
                weight *= 5
    return model.eval()


def stock_model(name="yolo26n-obb.yaml", names=("ship", "plane", "tank")):
    torch.manual_seed(0)
    model = OBBModel(name, nc=len(names), verbose=False)
    model.names = dict(enumerate(names))
    return lively(model)


def carried(source, definition, names=None):
    names = names or source.names
    model = OrientedModel(shaped_for(source, OrientedModel(definition, names)), names)
    return model.eval(), transfer_weights(source, model)


@torch.no_grad()
def assert_same_candidates(source, model):
    theirs, ours = source(IMAGE)[0][0].T, model(IMAGE)[0][0].T
    has_area = theirs[:, 2:4].amin(1) > 1
    iou = rotated_iou(theirs[has_area][:, [0, 1, 2, 3, -1]], ours[has_area][:, [0, 1, 2, 3, -1]], aligned=True)
    assert len(iou) > 200
    assert iou.min() > 0.99
    assert torch.allclose(theirs[:, 4:-1], ours[:, 4:-1], rtol=1e-2, atol=1e-7)


def inserted(definition, place, row):
    """`definition` with `row` before row `place`, renumbered as a user would."""
    rows = deepcopy(definition["backbone"] + definition["head"])
    for own in rows:
        if isinstance(own[0], list):
            own[0] = [source + (source >= place - 1) for source in own[0]]
    rows.insert(place, row)
    split = len(definition["backbone"]) + (place <= len(definition["backbone"]))
    return definition | {"backbone": rows[:split], "head": rows[split:]}


@pytest.mark.parametrize("scale", ["n", "m", *(pytest.param(scale, marks=pytest.mark.slow) for scale in "slx")])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_and_scale_starts_with_stocks_boxes(family, scale):
    source = stock_model(f"{family}{scale}-obb.yaml")
    model, transfer = carried(source, load_definition(FAMILIES[family].format(scale)))
    assert_same_candidates(source, model)
    assert transfer.share > 0.97
    assert not transfer.unused


@pytest.mark.parametrize("coder", ["avdm", "direct", "psc", "pscd"])
def test_any_continuous_angle_coder_starts_with_stocks_boxes(coder):
    source = stock_model()
    assert_same_candidates(source, carried(source, load_definition("jcpb-n.yaml") | {"angle_coder": coder})[0])


def test_without_a_named_model_the_weights_choose_the_body():
    source = stock_model("yolov8s-obb.yaml")
    assert_same_candidates(source, carried(source, definition_for(source))[0])


def test_the_nms_free_branch_starts_as_stocks():
    source = stock_model()
    model, _ = carried(source, load_definition("jcpb-n.yaml") | {"end2end": True})
    source.end2end = model.end2end = True
    theirs, ours = (network(IMAGE)[0][0, :10].detach() for network in (source, model))
    assert rotated_iou(theirs[:, [0, 1, 2, 3, 6]], ours[:, [0, 1, 2, 3, 6]]).amax(1).min() > 0.99


def test_class_rows_follow_their_names():
    source = stock_model()
    model, transfer = carried(source, load_definition("jcpb-n.yaml"), {0: "Tank", 1: "buoy", 2: "ship", 3: "raft"})
    assert torch.allclose(model(IMAGE)[0][0, [4, 6]], source(IMAGE)[0][0, [6, 4]], rtol=1e-2, atol=1e-7)
    assert transfer.new_classes == ["buoy", "raft"]


@pytest.mark.parametrize(
    ("place", "row"),
    [
        (5, [-1, 1, "PolarizedAttention", ["box"]]),
        (5, [-1, 2, "C3k2", [512, False, 0.25]]),
        (5, [-1, 1, "Conv", [512, 3, 1]]),
        (11, [-1, 2, "C2PSA", [1024]]),
        (17, [-1, 1, "Conv", [256, 3, 1]]),
    ],
)
def test_an_inserted_row_is_the_only_new_one(place, row):
    source = stock_model()
    model, transfer = carried(source, inserted(load_definition("jcpb-n.yaml"), place, row))
    for old, layer in enumerate(source.model[:-1]):
        ours = model.model[old + (old >= place)].state_dict()
        assert all(torch.equal(tensor, ours[name]) for name, tensor in layer.state_dict().items())
    assert [line.partition(":")[0] for line in transfer.new] == [f"row {place}, {row[2]}", "row 24, JCPB"]
    assert f"Carried {transfer.share:.1%}" in str(transfer)


def test_a_finer_level_keeps_the_other_levels_towers():
    source = stock_model()
    model, transfer = carried(source, load_definition("jcpb-n-p2.yaml"))
    assert {row: old for row, old in matched_rows(source, model).items() if row > 22} == {
        23: 17,
        25: 19,
        26: 20,
        28: 22,
    }
    for level in range(3):
        ours, theirs = model.model[-1], source.model[-1]
        assert torch.equal(ours.edges_out[level + 1].weight, theirs.cv2[level][2].weight)
        assert torch.equal(ours.cv3[level + 1][2].weight, theirs.cv3[level][2].weight)
    assert transfer.share > 0.94


def test_a_first_release_checkpoint_keeps_its_boxes_in_a_newer_model():
    source = lively(OrientedModel(load_definition("jcpb-n.yaml") | {"options": {"quality": True}}))
    assert_same_candidates(source, carried(source, load_definition("jcpb-n.yaml"))[0])
    old = YOLO(CASES / "format-1.pt").model
    assert carried(old, old.yaml)[1].share == 1


def test_loading_stock_weights_into_a_trained_model_drops_its_corrections(trained, stock_weights):
    source, model = YOLO(stock_weights).model, YOLO(trained).load(stock_weights).model.eval()
    assert_same_candidates(source, model)


@pytest.mark.parametrize(
    ("weights", "name"), [("yolo26n-obb.pt", "jcpb-n.yaml"), ("yolov8n-obb.pt", "jcpb-n-yolov8.yaml")]
)
def test_the_dota_weights_give_stocks_boxes_after_saving_and_exporting(shared, weights, name):
    weights, file = shared / "weights" / weights, next((shared / "formats/dota").rglob("P0706.[pj]*"))
    image = read_image(file)[:640, :640]
    YOLO(put("mine.yaml", yaml.safe_dump(load_definition(name)))).load(weights).save("start.pt")
    theirs = ultralytics.YOLO(weights)(image, imgsz=640, iou=0.3, max_det=1000)[0].obb.xywhr.numpy()
    assert len(theirs) > 50
    for model in (YOLO("start.pt"), YOLO(YOLO("start.pt").export(imgsz=640))):
        ours = np.asarray(model(image, imgsz=640, iou=1.0, merge=False)[0].obb.xywhr)
        assert (rotated_iou(theirs, ours).max(1) > 0.99).all()
        assert np.abs(ours[:, 4]).max() <= math.pi / 2
