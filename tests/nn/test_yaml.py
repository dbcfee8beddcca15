from copy import deepcopy

import pytest
import torch
import yaml
from ultralytics.nn.tasks import OBBModel
from ultralytics.utils import ROOT as ENGINE_ROOT

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.nn.backbones import rescale_convolutions
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.nn.transfer import transfer_weights
from tests.helpers import QUICK, TINY_MODEL, put, python

STEM = [[-1, 1, "Conv", [16, 3, 4]], [-1, 1, "Conv", [32, 3, 2]]]
HEAD = [[[-1], 1, "JCPB", ["nc"]]]
PLUGIN = """
from torch import nn
from jcpb_yolo import register

@register
class Mine(nn.Module):
    def __init__(self, c1, c2, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(c1, c2, 3, stride, 1)

    def forward(self, x):
        return self.conv(x).relu()
"""


def model_file(backbone, head=HEAD, name="mine.yaml", **keys):
    return put(name, yaml.safe_dump({"nc": 2, "backbone": backbone, "head": head, **keys}))


def parameters(model):
    return sum(p.numel() for p in model.parameters())


def test_fewer_than_three_channels_are_refused_by_name():
    with pytest.raises(InputError, match="channels is 1"):
        YOLO(put("bands.yaml", TINY_MODEL + "ch: 1"))


def test_scales_grow_and_p2_adds_a_level():
    sizes = [parameters(YOLO(f"jcpb-{scale}.yaml").model) for scale in "nsmlx"]
    assert sizes == sorted(set(sizes))
    assert YOLO("jcpb-n-p2.yaml").model.stride.tolist() == [4, 8, 16, 32]


@pytest.mark.parametrize("name", ["yolo26n-obb.yaml", "yolo11m-obb.yaml", "yolov8n-obb.yaml"])
def test_stock_yamls_build_the_network_that_the_engine_builds(name):
    ours, stock = OrientedModel(load_definition(name)).eval(), OBBModel(name, verbose=False).eval()
    ours.load_state_dict(stock.state_dict())
    image = torch.rand(1, 3, 64, 96)
    assert torch.equal(ours(image)[0], stock(image)[0])


def stock_files():
    """Without those that read text prompts. Bodies that other tasks share count once."""
    files = {}
    for file in sorted((ENGINE_ROOT / "cfg/models").glob("*/*.yaml")):
        stock = yaml.safe_load(file.read_text(encoding="utf-8"))
        if "world" not in file.name:
            files.setdefault(repr([stock["backbone"], stock["head"][:-1], stock["head"][-1][0]]), file)
    is_quick = {file: file.stem in {"yolov9t", "yolov6", "yolov3-tiny", "yolov8-ghost-p2"} for file in files.values()}
    return [pytest.param(f, id=f.stem, marks=() if quick else pytest.mark.slow) for f, quick in is_quick.items()]


def assert_builds_as_stock_does(definition):
    stock = OBBModel(deepcopy(definition), verbose=False).eval()
    ours = YOLO(put("mine.yaml", yaml.safe_dump(definition, sort_keys=False))).model.eval()
    assert parameters(ours) == parameters(stock)
    ours.load_state_dict(stock.state_dict())
    image = torch.rand(1, 3, 128, 192)
    with torch.no_grad():
        assert torch.equal(ours(image)[0], stock(image)[0])


@pytest.mark.parametrize("file", stock_files())
def test_every_stock_body_builds_with_an_obb_head(file):
    definition = yaml.safe_load(file.read_text(encoding="utf-8"))
    levels = definition["head"][-1][0]
    definition["head"][-1] = [levels if isinstance(levels, list) else [levels], 1, "OBB", ["nc", 1]]
    for row in (row for row in definition["backbone"] if row[2] == "TorchVision"):
        row[3][2] = None  # no download
    assert_builds_as_stock_does(definition)


def test_fused_branches_and_other_keys_build_as_in_stock(capsys):
    rows = [[1, 1, "CBLinear", [[8, 32]]], [0, 1, "Conv", [32, 3, 2]], [[2, -1], 1, "CBFuse", [[1]]]]
    head = [[[-1], 1, "OBB", ["nc", 1]]]
    assert_builds_as_stock_does({"task": "obb", "notes": "mine", "nc": 2, "backbone": STEM + rows, "head": head})
    assert "the key 'notes' has no effect" in capsys.readouterr().out


def test_channel_attention_follows_its_inputs_channels():
    file = model_file([*STEM, [-1, 1, "ChannelAttention", [32]]], scales={"n": [1, 0.5, 999]})
    assert YOLO(file).model.model[2].fc.in_channels == 16


def test_scale_in_the_file_is_honoured_unless_the_name_chooses():
    scales = {"n": [1, 0.5, 999], "s": [1, 1, 999], "m": [1, 2, 999]}
    model_file(STEM, scale="s", scales=scales)
    assert [YOLO(name).model.model[0].conv.out_channels for name in ("mine.yaml", "mine-m.yaml")] == [16, 32]


@pytest.mark.parametrize(
    "row",
    [
        [-1, 2, "C2f", [32, True]],
        [-1, 1, "CBAM", []],
        [-1, 1, "nn.MaxPool2d", [2, 2]],
        [-1, 2, "GhostBottleneck", [32]],
    ],
)
def test_any_engine_block(row):
    assert YOLO(model_file([*STEM, row])).model.eval()(torch.rand(1, 3, 64, 64))[0].shape[:2] == (1, 7)


@pytest.mark.parametrize("name", ["resnet18", "swin_tiny_patch4_window7_224", "convnext_atto"])
def test_timm_backbones_take_any_size_and_reopen(name):
    rows = [[-1, 1, "Timm", [name]], [0, 1, "Stage", [-3]], [0, 1, "Stage", [-1]]]
    model = YOLO(model_file(rows, [[[1, 2], 1, "JCPB", ["nc"]]]))
    assert model.model.stride.tolist() == [8, 32]
    assert all(m.eps == 1e-5 for m in model.model.model[0].modules() if isinstance(m, torch.nn.BatchNorm2d))
    model.save("saved.pt")
    image = torch.rand(1, 3, 96, 160)
    assert torch.equal(YOLO("saved.pt").model(image)[0], model.model.eval()(image)[0])


def test_opening_a_model_fetches_no_backbone_weights(monkeypatch):
    import timm

    asked, create = [], timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *a, pretrained, **k: asked.append(pretrained) or create(*a, **k))
    file = model_file([[-1, 1, "Timm", ["resnet18", True]], [0, 1, "Stage", [-1]]])
    YOLO(file).save("saved.pt")
    YOLO("saved.pt")
    OrientedModel(load_definition(file), download=True)
    assert asked == [False, False, True]


def test_a_users_module_trains_and_opens_in_a_new_process(few_scenes):
    put("blocks.py", PLUGIN)
    model = YOLO(model_file([*STEM, [-1, 1, "Mine", [24, 2]], [-1, 2, "Mine", [40]]]), plugins="blocks.py")
    assert model.model.stride.tolist() == [16]
    model.train(data=few_scenes, **QUICK)
    command = ["-m", "jcpb_yolo", "info", f"model={model.trainer.best}"]
    assert "Mine" in python(*command, "plugins=blocks.py").stdout
    assert "unknown module 'Mine'" in (without := python(*command).stderr)
    assert "plugins=" in without


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([[-1, 1, "Cnov", [8]]], {}, r"row 2 .*unknown module 'Cnov'. Did you mean 'Conv'"),
        ([[7, 1, "Conv", [8]]], {}, "row 2 .*earlier row"),
        ([[[-1, 0], 1, "Concat", [1]]], {}, r"row 2 .*\(32, 32, 32\), \(16, 64, 64\)"),
        ([[-1, "Conv", [8]]], {}, r"row 2 .*a row is \[from"),
        ([[-1, 1, "Timm", ["resnet19"]]], {}, "row 2 .*no model 'resnet19'"),
        ([[-1, 1, "nn.init", []]], {}, "row 2 .*unknown module"),
        ([], {"loss": {"box": "kdl"}}, "loss.box is 'kdl'.*Did you mean 'kld'"),
        ([], {"loss": {"apbs_alfa": 1}}, "Did you mean 'apbs_alpha'"),
        ([], {"angle_codr": "avdm"}, "Did you mean 'angle_coder'"),
        ([], {"activation": "open('pwned', 'w')"}, "activation must be"),
        ([], {"activation": "nn.ReLU(open('pwned', 'w'))"}, "mine.yaml"),
    ],
)
def test_a_wrong_yaml_names_the_row_and_cause(rows, keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        YOLO(model_file(STEM + rows, **keys))
    assert not (tmp_path / "pwned").exists()


def test_activation_applies_to_one_model_only():
    assert YOLO(model_file(STEM, activation="nn.LeakyReLU(0.1)")).model.model[0].act.negative_slope == 0.1
    assert isinstance(YOLO(model_file(STEM)).model.model[0].act, torch.nn.SiLU)


def test_rescaling_a_resnet_changes_its_weights_size_and_no_output():
    import timm

    body, image = timm.create_model("resnet10t", features_only=True, zero_init_last=False), torch.rand(4, 3, 64, 64)
    body.layer2[0].conv1.weight.data *= 10
    with torch.no_grad():
        for _ in range(30):  # settles BatchNorm
            body(image)
        expected = body.eval()(image)[-1]
        rescale_convolutions(body)
        assert body.layer2[0].conv1.weight.flatten(1).norm(dim=1).mean() == pytest.approx(1, abs=0.02)
        assert torch.allclose(body(image)[-1], expected, atol=1e-3, rtol=1e-3)


def test_transfer_moves_class_rows_by_name():
    definition = load_definition(model_file(STEM))
    source = OrientedModel(definition, {0: "plane", 1: "Small Vehicle", 2: "ship"})
    target = OrientedModel(definition, {0: "ship", 1: "tank", 2: "small-vehicle"})
    own = target.model[-1].cv3[0][2].weight.clone()
    transfer_weights(source, target)
    given = source.model[-1].cv3[0][2].weight
    assert torch.equal(target.model[-1].cv3[0][2].weight, torch.stack([given[2], own[1], given[1]]))
