import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.backends.onnx import choose_providers
from jcpb_yolo.cli import main
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.export.graphs import split_convolutions
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.nn.definition import load_definition
from tests.helpers import QUICK, ROOT, put, python


@pytest.fixture
def model(trained):
    return YOLO(shutil.copy(trained, "m.pt"))


@pytest.fixture
def images(scenes):
    return scenes.parent / "images/val"


def assert_same_boxes(expected, results):
    assert sum(map(len, expected)) > 0
    for ours, theirs in zip(expected, results, strict=True):
        assert ours.obb.cls.tolist() == theirs.obb.cls.tolist()
        assert (rotated_iou(ours.obb.xywhr.numpy(), theirs.obb.xywhr.numpy(), aligned=True) > 0.99).all()


def test_one_file_gives_final_boxes_at_any_batch_and_size(model, images, scenes):
    file = model.export(nms=True, dynamic=True, data=scenes)
    assert model.exporter.difference.same_boxes == model.exporter.difference.boxes > 0
    for given in ({"batch": 5}, {"imgsz": 160}):
        assert_same_boxes(model(images, **given), YOLO(file)(images, **given))
    with pytest.raises(InputError, match="built in"):
        YOLO(file)(images, iou=0.6)


def test_the_twenty_line_example(model, images):
    example, image = ROOT / "examples/onnx_only.py", images / "0000.jpg"
    printed = python(example, model.export(nms=True), image).stdout
    rows = np.array([line.split() for line in printed.splitlines()], float)
    assert np.allclose(rows[:, 2:], model(image)[0].obb.xywhr, atol=0.01)
    assert len(example.read_text().splitlines()) <= 20
    cut = python(example, model.export(nms=True, nms_candidates=4), image)
    assert (cut.returncode, cut.stdout) == (1, "")
    assert "nms_candidates" in cut.stderr


@pytest.mark.parametrize("imgsz", [320, 416, 640])
def test_the_default_nms_has_room_for_a_packed_harbour(imgsz, shared, capsys):
    model, harbour = YOLO(shutil.copy(shared / "weights/yolo26n-obb.pt", ".")), shared / "formats/dota/images/P0706.png"
    (expected,) = model(harbour, imgsz=imgsz, tile=0, rect=False)
    assert len(YOLO(model.export(nms=True, imgsz=imgsz))(harbour, tile=0)[0]) == len(expected) > 350
    assert "nms_candidates" not in capsys.readouterr().out


@pytest.mark.parametrize(("bits", "most_cost", "weights"), [(16, 0.01, "FLOAT16"), (8, 0.03, "INT8")])
def test_lower_precision_stays_accurate(model, scenes, bits, most_cost, weights):
    file = model.export(quantize=bits, data=scenes, fraction=32, batch=2)
    graph = onnx.load(file).graph
    largest = max(graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert onnx.TensorProto.DataType.Name(largest.data_type) == weights
    assert not any(onnx.numpy_helper.to_array(t).any() for t in graph.initializer if "zero_point" in t.name)
    assert YOLO(file).val(data=scenes, plots=False).box.map > model.val(plots=False).box.map - most_cost


@pytest.mark.parametrize("given", [{"device": "cpu"}, {"format": "openvino"}], ids=["onnx", "openvino"])
def test_int8_for_a_cpu_stays_accurate_and_runs_on_integer_kernels(model, scenes, given):
    file = model.export(quantize=8, data=scenes, fraction=32, **given)
    exported = YOLO(file)
    assert exported.val(data=scenes, plots=False).box.map > model.val(plots=False).box.map - 0.03
    if "format" in given:
        layers = [op.get_rt_info() for op in exported.network()._compile(1).get_runtime_model().get_ops()]
        kinds = [own["runtimePrecision"].astype(str) for own in layers if own["layerType"].astype(str) == "Convolution"]
        assert kinds.count("u8") + kinds.count("i8") > 90
        return
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(file, options)
    graph = onnx.load("optimised.onnx").graph
    kinds = [node.op_type for node in graph.node]
    assert kinds.count("QLinearConv") > 90 > 40 > kinds.count("DequantizeLinear")
    weights = [onnx.numpy_helper.to_array(t) for t in onnx.load(file).graph.initializer if t.data_type == t.INT8]
    assert max(np.abs(values).max() for values in weights) == 63  # more would overflow without VNNI
    assert model.export(quantize=8, data=scenes, fraction=2) != file


def test_splitting_convolutions_changes_no_output(exported):
    network, images = split_convolutions(onnx.load(exported)), np.random.default_rng(0).random((1, 3, 128, 128), "f")
    before, after = ([node.op_type for node in own.graph.node].count("Split") for own in (onnx.load(exported), network))
    assert after <= before - 8
    sessions = map(onnxruntime.InferenceSession, (exported, network.SerializeToString()))
    assert np.allclose(*(session.run(None, {"images": images})[0] for session in sessions), atol=1e-3)


def test_openvino_runs_without_torch_at_any_size(model, images):
    folder = model.export(format="openvino", dynamic=True)
    assert_same_boxes(model(images, imgsz=160), YOLO(folder)(images, imgsz=160))
    assert YOLO(folder).network(device="").runtime.endswith("CPU")
    script = (
        f"import sys; sys.modules['torch'] = None; from jcpb_yolo import YOLO; YOLO({folder!r})({str(put('a.png'))!r})"
    )
    python("-c", script, check=True)
    with pytest.raises(InputError, match="intel:cpu"):
        YOLO(folder)(images, device=0)


def test_fp16_does_not_round_coordinates(model):
    scene = generate_scene(1280, np.random.default_rng(0), tries=40)[0][:256]
    given = {"imgsz": [256, 1280], "tile": 0, "conf": 0.5}
    half = YOLO(model.export(quantize=16, imgsz=given["imgsz"]))(scene, **given)[0].obb.xywhr
    assert (half[half[:, 0] > 1024, 0] % 1 > 0).any()  # half precision has whole pixels only there


@pytest.mark.parametrize("kind", ["openvino", "torchscript", "ncnn"])
def test_other_formats(model, images, kind):
    assert_same_boxes(model(images), YOLO(model.export(format=kind))(images))


def test_the_self_check_notices_a_wrong_export(model, capsys):
    def spoil(exporter):
        exporter.model.model[-1].box_out[0].bias.data += 0.1
        exporter.model.model[-1].box_out[1].bias.data += 0.1

    model.export()
    assert model.exporter.difference.pixels < 0.01
    assert "WARNING" not in capsys.readouterr().out
    model.add_callback("on_export_start", spoil)
    model.export()
    assert "should agree within 0.1 px" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "message"),
    [({"quantize": 8}, "needs data="), ({"format": "onx"}, "Did you mean 'onnx'"), ({"nms": False}, "end2end: true")],
)
def test_refusals(model, given, message):
    with pytest.raises(InputError, match=message):
        model.export(**given)


def test_the_nms_free_branch_trains_and_exports(few_scenes):
    model = YOLO(put("free.yaml", yaml.safe_dump(load_definition("jcpb-n.yaml") | {"end2end": True})))
    started = {}
    model.add_callback(
        "on_train_start", lambda t: started.update(bias=t.model.model[-1].one2one.box_out[0].bias.clone())
    )
    model.train(data=few_scenes, nms=False, **QUICK)
    assert (model.model.model[-1].one2one.box_out[0].bias != started["bias"]).any()
    image, given = few_scenes.parent / "images/val/0000.jpg", {"conf": 1e-6}
    free = model(image, nms=False, **given)[0].obb
    assert len(free) == 8 * 8 + 4 * 4 + 2 * 2 > len(model(image, **given)[0])
    assert YOLO(model.export(nms=False))(image, **given)[0].obb.conf == pytest.approx(free.conf.numpy(), rel=1e-3)


def test_onnx_predicts_tiles_and_tracks_without_torch(exported, scenes):
    put("scene.png", generate_scene(400, np.random.default_rng(0), tries=30)[0])
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "ultralytics", "matplotlib", "onnx", "jinja2", "lxml", "albumentations"]))
from jcpb_yolo import YOLO
from jcpb_yolo.cli import main
(result,) = YOLO({exported!r}).track("scene.png")
assert len(result.obb.id.cpu().numpy()) == len(result.summary()) > 5 and result.plot().shape == (400, 400, 3)
sys.exit(main(["predict", "model=" + {exported!r}, "source=scene.png", "save_csv", "save_crop"]))
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
    assert "CPUExecutionProvider" in result.stdout


def test_onnx_results_match_the_engines(model, exported, images):
    (ours,), (engine,) = YOLO(exported)(images / "0000.jpg"), model(images / "0000.jpg")
    for name in ("xywhr", "conf", "cls", "xyxy", "xyxyxyxy", "xyxyxyxyn"):
        assert np.allclose(getattr(ours.obb, name), getattr(engine.obb, name), atol=0.01)
    assert [row.keys() for row in ours.summary()] == [row.keys() for row in engine.summary()]
    assert [int(box.cls.item()) for box in ours.obb] == engine.obb.cls.tolist()


def test_providers_go_from_tensorrt_to_the_cpu_and_each_file_has_its_own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    everything, file = (
        ["CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"],
        put("a.onnx", "1"),
    )
    (first, options), second, _ = choose_providers(file, "cuda:1", everything)
    assert (first, options["device_id"], second) == (everything[2], 1, (everything[1], {"device_id": 1}))
    assert options["trt_engine_cache_enable"]
    assert Path(options["trt_engine_cache_path"]).is_dir()
    assert (
        choose_providers(file, 1, everything)[0][1] == options != choose_providers(put(file, "2"), 1, everything)[0][1]
    )
    assert choose_providers(file, "cpu", everything) == choose_providers(file, None, everything[:1]) == everything[:1]
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        choose_providers(file, 0, everything[:1])


def test_8_bit_input_is_opencvs_own_layout(model, images):
    file = model.export(uint8=True, nms=True, batch=2)
    (entry,) = onnxruntime.InferenceSession(file).get_inputs()
    assert (entry.type, entry.shape) == ("tensor(uint8)", [2, 128, 128, 3])
    assert_same_boxes(model(images), YOLO(file)(images))


def test_ncnn_scores_as_the_weights_do_and_keeps_its_precisions_apart(model, scenes):
    full, half = model.export(format="ncnn"), model.export(format="ncnn", quantize=16)
    assert (Path(full).name, Path(half).name) == ("m_ncnn_model", "m_raw_fp16_ncnn_model")
    assert YOLO(half).val(data=scenes, plots=False).box.map == pytest.approx(model.val(plots=False).box.map, abs=0.01)


def test_the_check_reports_what_predict_gives_for_other_shapes(model, capsys):
    model.export()
    assert model.exporter.difference.same_boxes < model.exporter.difference.boxes
    assert "pads every image to 128x128" in capsys.readouterr().out


def test_a_limit_of_the_graph_is_reported(model, images, capsys):
    YOLO(model.export(nms=True, nms_candidates=12))(images)
    assert "more boxes than the export's NMS holds" in capsys.readouterr().out


def test_the_dota_weights_final_boxes_are_predicts_in_a_harbour(shared):
    model = YOLO(shutil.copy(shared / "weights/yolo26n-obb.pt", "dota.pt"))
    image = shared / "formats/dota/images/P0706.png"
    expected, found = (m(image, rect=False)[0].obb.xywhr.numpy() for m in (model, YOLO(model.export(nms=True))))
    assert (rotated_iou(expected, found).max(1) > 0.99).sum() >= 0.995 * max(len(expected), len(found), 600)


def test_benchmark_writes_a_row_per_format(trained, scenes):
    assert main(["benchmark", f"model={trained}", f"data={scenes}", "format=[pytorch,onnx]"]) == 0
    header, torch_row, onnx_row = (
        line.split(",") for line in Path("runs/obb/benchmark/benchmark.csv").read_text().split()
    )
    assert header[-4:] == ["read", "preprocess", "network", "postprocess"]
    assert float(onnx_row[4]) == pytest.approx(float(torch_row[4]), abs=2e-3)


def test_an_export_never_replaces_one_of_another_kind(trained):
    model = YOLO(put("own/best.pt", trained.read_bytes()))
    first = Path(model.export(nms=True))
    content = first.read_bytes()
    assert (first.name, Path(model.export(quantize=16)).name) == ("best.onnx", "best_raw_fp16.onnx")
    assert first.read_bytes() == content
    script = put("own/best.torchscript", "someone's file")
    assert model.export(format="torchscript") == model.export(format="torchscript") != str(script)
    assert model.export(nms=True, conf=0.5) == model.export(exist_ok=True) == str(first)
