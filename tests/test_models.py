"""Every published detector, through every mode."""

import numpy as np
import pytest
import torch
import yaml

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.data.synthetic import write_dataset
from jcpb_yolo.geometry import enclosing_boxes, rotated_iou
from jcpb_yolo.nn.backbones import frozen_parameters
from jcpb_yolo.nn.coders import ANGLE_CODERS
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.heads.base import Gains, Targets
from jcpb_yolo.nn.heads.centernet import _CODINGS
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.relations import DynamicGraph, soft_adjacency
from tests.helpers import QUICK, put, python, random_boxes, read_image

DENSE = ["fcos-jcpb", "retinanet-jcpb", "rotated-yolov3", "angle-centernet"]
MODELS = [*DENSE, "oriented-rcnn", "pfr-rotate", "relation-rcnn"]
UNAUGMENTED = dict.fromkeys(
    ("degrees", "translate", "scale", "fliplr", "flipud", "mosaic", "hsv_h", "hsv_s", "hsv_v"), 0
)
SIDE = 96


@pytest.fixture(scope="module")
def few_images(tmp_path_factory):
    """Three images that are both train and val."""
    data = write_dataset(tmp_path_factory.mktemp("overfit"), {"train": 3}, SIDE, seed=4)
    return put(data, data.read_text() + "val: images/train\n")


def small(name, **changes):
    definition = load_definition(f"{name}-n.yaml")
    return definition | {k: definition.get(k, {}) | v if isinstance(v, dict) else v for k, v in changes.items()}


def same_boxes(ours, theirs):
    iou = rotated_iou(np.asarray(ours.obb.xywhr), np.asarray(theirs.obb.xywhr))
    assert len(ours.obb) == len(theirs.obb) > 0
    assert iou.max(1).min() > 0.995
    assert np.asarray(theirs.obb.conf)[iou.argmax(1)] == pytest.approx(np.asarray(ours.obb.conf), abs=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_it_overfits_then_validates_predicts_tiles_and_exports(name, few_images):
    model = YOLO(f"{name}-n.yaml")
    schedule = {"epochs": 70, "batch": 3, "nbs": 3, "optimizer": "AdamW", "lr0": 0.002, "warmup_epochs": 5}
    quiet = {"val": False, "save": False, "plots": False}
    model.train(data=few_images, imgsz=SIDE, pretrained=False, **schedule, **quiet, **UNAUGMENTED)
    assert model.val(plots=False).box.map50 > 0.9

    images = sorted((few_images.parent / "images/train").iterdir())
    alone, scene = model(images, conf=0.1), np.hstack([read_image(image) for image in images])
    expected = np.concatenate(
        [np.add(result.obb.xywhr[:2].numpy(), (i * SIDE, 0, 0, 0, 0)) for i, result in enumerate(alone)]
    )
    (tiled,) = model(scene, tile=SIDE, overlap=0, conf=0.1)
    assert (rotated_iou(expected, tiled.obb.xywhr.numpy()).max(1) > 0.99).mean() >= 0.8  # seams may join some

    if name == "pfr-rotate":  # the one with a convolution after its boxes are decoded
        model.export(quantize=16, data=few_images)
        assert model.exporter.difference.pixels < 0.1
    exported = YOLO(model.export(dynamic=True, data=few_images))
    assert model.exporter.difference.pixels < 0.1
    for ours, theirs in zip(alone, exported(images, conf=0.1), strict=True):
        same_boxes(ours, theirs)
    same_boxes(*(runner(scene[:, : 2 * SIDE], imgsz=[SIDE, 2 * SIDE], conf=0.1)[0] for runner in (model, exported)))


def loss_terms(definition, boxes):
    torch.manual_seed(0)
    model = OrientedModel(definition, {0: "a", 1: "b"})
    boxes, none = torch.tensor(boxes).view(-1, 5), torch.zeros(0, dtype=torch.long)
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    targets = Targets(boxes, zeros, zeros, torch.zeros(0, 5), none)
    terms = model.model[-1].losses(model(torch.rand(2, 3, 64, 64)), targets, Gains(7.5, 0.5, 1, torch.ones(2)))
    sum(terms.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    return model, terms


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("boxes", [[], [[10.0, 10, 20, 0, 0.2], [63.9, 0, 1, 1, 0], [30, 30, 900, 700, -1.5]]])
def test_no_objects_and_odd_objects_give_finite_gradients(name, boxes):
    _, terms = loss_terms(small(name), boxes)
    assert 0 < sum(terms.values()) < float("inf")


@pytest.mark.parametrize("name", ["jcpb", *DENSE])
@pytest.mark.parametrize("coder", ANGLE_CODERS)
def test_every_coder_is_one_word_on_every_dense_head(name, coder):
    definition = small(name, angle_coder=coder, loss={"code": 0.2})
    if name != "jcpb":  # a light body with the same rows
        definition["backbone"][0] = [-1, 1, "Timm", ["test_resnet"]]
    model, terms = loss_terms(definition, [[31.0, 33, 40, 12, 1.0]])
    assert model.model[-1].objective.coder is ANGLE_CODERS[coder]
    assert terms["angle_loss"] > 0


def test_retinanet_has_the_parameters_of_the_papers_table():
    def millions(coder):
        model = OrientedModel(load_definition("retinanet-jcpb.yaml") | {"angle_coder": coder, "loss": {"code": 1}})
        return (sum(p.numel() for p in model.parameters()) - sum(p.numel() for _, p in frozen_parameters(model))) / 1e6

    table = {"direct": 36.42, "avdm": 36.46, "psc": 36.48, "pscd": 36.54, "csl": 37.35, "csl1": 40.15}
    assert {coder: round(millions(coder), 2) for coder in table} == table


@pytest.mark.parametrize("name", [*(f"{name}.yaml" for name in MODELS), "fcos-jcpb-swin.yaml"])
def test_the_papers_sizes_run_at_any_multiple_of_32(name):
    model = YOLO(name).model.eval()
    assert sum(p.numel() for p in model.parameters()) > 30e6
    with torch.no_grad():
        assert model(torch.rand(1, 3, 96, 160))[0].shape[1] == 4 + 15 + 1
    assert model.stride.max() == 32


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        *(("angle-centernet", {key: False}) for key in ("excitation", "fusion", "angle_attention")),
        *(("pfr-rotate", {key: False}) for key in ("reassembly", "rpn_attention", "polarized")),
        ("relation-rcnn", {"relations": False}),
        ("relation-rcnn", {"cross_attention": False}),
        ("rotated-yolov3", {"angles": 1}),
        ("rotated-yolov3", {"second_coding": False}),
    ],
)
def test_each_addition_is_trained_and_can_be_switched_off(name, switch):
    full, less = (loss_terms(small(name, options=options), [[31.0, 33, 40, 12, 1.0]])[0] for options in ({}, switch))
    assert [key for key, p in full.named_parameters() if p.requires_grad and p.grad is None] == []
    assert sum(p.numel() for p in less.parameters()) < sum(p.numel() for p in full.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"polarised": True}, "Did you mean 'polarized'"), ({"polarized": "flase"}, "expected a value such as false")],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        OrientedModel(small("pfr-rotate", options=options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("angle-centernet", {"coding": c}) for c in ("two_offsets", "upright_and_angle", "sides_and_angle")),
        ("angle-centernet", {"plain_l1": True}),
        *(("pfr-rotate", {key: False}) for key in ("as_lateral", "reshape")),
        *(("pfr-rotate", o) for o in ({"turned_anchors": True}, {"sharpness": 5}, {"class_response": "falling"})),
        *(("pfr-rotate", {"box_response": name}) for name in ("arched", "inverse")),
        ("relation-rcnn", {"attention_mask": False}),
    ],
    ids=str,
)
def test_each_ablation_row_changes_the_loss(name, options):
    usual, other = (loss_terms(small(name, options=own), [[31.0, 33, 40, 12, 1.0]])[1] for own in ({}, options))
    assert any(usual[term] != other[term] for term in usual)


@pytest.mark.parametrize("name", _CODINGS)
def test_each_of_centernets_codings_gives_its_boxes_back(name):
    boxes = torch.tensor(random_boxes(200, 100, sizes=(5, 60)))
    code = torch.nn.functional.pad(coded := _CODINGS[name].encode(boxes), (0, 8 - coded.shape[1]))
    assert rotated_iou(_CODINGS[name].decode(code), boxes, aligned=True).quantile(0.02) > 0.999


def test_the_graph_loss_cannot_be_scaled_away():
    closeness, is_real = torch.randn(1, 9, 9), torch.arange(9)[None] < 7
    assert torch.allclose(soft_adjacency(closeness, is_real), soft_adjacency(closeness / 1000, is_real), atol=1e-5)


def test_the_graph_loss_is_large_while_the_graphs_disagree():
    torch.manual_seed(0)
    graph, is_real = DynamicGraph(64, 4), torch.ones(1, 300, dtype=torch.bool)
    first, second = (soft_adjacency(graph(torch.randn(1, 300, 64), is_real)[2], is_real) for _ in range(2))
    assert (first - second).abs().sum(-1).mean() > 0.9  # of at most 2
    assert not first.diagonal(dim1=1, dim2=2).any()


def test_noise_in_centernets_offsets_does_not_inflate_its_boxes():
    torch.manual_seed(0)
    boxes = torch.tensor([100.0, 100, 120, 20, 0]).repeat(5000, 1)
    boxes[:, 4].uniform_(0.2, 1.37)
    code = _CODINGS["four_offsets"].encode(boxes)
    code[:, 4:] += 0.03 * torch.randn(5000, 4)
    assert _CODINGS["four_offsets"].decode(code)[:, 2:4].prod(1).mean() == pytest.approx(120 * 20, rel=0.02)


def test_with_the_papers_losses_a_square_learns_its_angle_as_a_ship_does():
    head = OrientedModel(small("angle-centernet", options={"plain_l1": True})).model[-1]
    raw, none = head.run([torch.zeros(1, head.heat_tower[0].in_channels, 24, 24)]), torch.zeros(0, 5)
    losses = []
    for width in (30.0, 5.0):
        targets = Targets(torch.tensor([[50, 50, 30, width, 0.6]]), *torch.zeros(2, 1).long(), none, none[:, 0].long())
        losses.append(float(head.losses(raw, targets, Gains(7.5, 0.5, 1.0))["angle_loss"].detach()))
    assert losses == pytest.approx([0.2 * 0.6] * 2, abs=0.01)


def test_regions_outside_the_image_find_nothing():
    model = OrientedModel(small("oriented-rcnn")).eval()
    model.model[-1].rpn.out.bias.data[1::7] = 100  # every proposal, far to the right
    assert not model(torch.rand(1, 3, 64, 64))[0][0, 4:-1].any()


def test_centernet_also_gives_the_upright_boxes_around_its_turned_ones():
    turned, upright = (OrientedModel(small("angle-centernet", options={"upright": v})).eval() for v in (False, True))
    turned.model[-1].box_out.weight.data.zero_()
    turned.model[-1].box_out.bias.data[4:] = -0.3  # in a square, equal offsets make a rectangle
    upright.load_state_dict(turned.state_dict())
    boxes = [model(torch.zeros(1, 3, 32, 32))[0][0, [0, 1, 2, 3, -1]].T for model in (turned, upright)]
    assert boxes[0][:, 4].sin().abs().min() > 0.2
    assert torch.allclose(*map(enclosing_boxes, boxes), atol=1e-3)


def test_training_fits_anchors_once_and_stores_the_models_own_settings(few_scenes):
    model = YOLO("rotated-yolov3-n.yaml")
    model.train(data=few_scenes, pretrained=False, **QUICK)
    fitted = model.model.model[-1].shapes.clone()
    assert 10 <= fitted[..., 0].min() < fitted[..., 0].max() <= 35  # the objects' lengths, at half size
    assert (model.model.profile.nms_rule, model.model.profile.keep_ratio) == ("shape", False)
    model.train(data=few_scenes, **QUICK | {"imgsz": 96})  # and fetches no backbone, as it has one
    assert torch.allclose(model.model.model[-1].shapes, fitted)


def test_a_pretrained_backbone_keeps_its_frozen_layers_and_statistics(few_scenes):
    YOLO("fcos-jcpb-n.yaml").save("start.pt")
    model = YOLO("start.pt")
    before = {key: value.clone() for key, value in model.model.model[0].body.state_dict().items()}
    model.train(data=few_scenes, freeze_norm=True, **QUICK)
    after = model.model.model[0].body.state_dict()
    changed = {key for key in before if not torch.allclose(before[key], after[key], atol=1e-7, rtol=1e-6)}
    assert {key.split(".")[0] for key in changed} == {"layer2", "layer3", "layer4"}
    assert not any("running" in key for key in changed)


@pytest.mark.slow
def test_two_stage_inference_with_every_addition_fits_in_4_gb_at_1024_px():
    definition = load_definition("pfr-rotate.yaml") | {"scale": "l"}
    assert definition["options"]["proposals"]["l"] == 2000
    definition["options"]["relations"] = True
    put("everything.yaml", yaml.safe_dump(definition))
    code = """
import numpy
from jcpb_yolo import YOLO
YOLO("everything.yaml")(numpy.zeros((1024, 1024, 3), "uint8"), imgsz=1024)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
    assert 500_000 < int(python("-c", code, check=True).stdout.split()[-1]) < 4_000_000
