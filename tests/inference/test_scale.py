"""Objects are shown to the network at the size that it knows."""

import cv2
import numpy as np
import pytest
import rasterio

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main
from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.imagery.opening import image_georeference
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.zoom.probe import _without_fragments
from jcpb_yolo.zoom.training import measure_scale, span_of
from tests.helpers import BrightBoxFinder, painted, put, put_video, run_finder, sample_of

KNOWS_256 = InputProfile(source_size=256, input_size=256, object_sizes=(24.0,))


class KnowsOneSize(BrightBoxFinder):
    """It is surest of objects that are 40 px long."""

    input_size = (256, 256)

    def __call__(self, images):
        output = super().__call__(images)
        length = np.maximum(output[:, 2:4].max(1), 1)
        output[:, 4] *= np.exp(-(np.log(length / 40) ** 2))
        return output

    @property
    def inputs(self):
        return sum(shape[0] for shape in self.batches)


def bars(side, length):
    centres = np.mgrid[2 * length : side - length : 3 * length, 2 * length : side - length : 3 * length]
    boxes = [[x, y, length, length * 0.36, 0.5] for x, y in centres.reshape(2, -1).T]
    return painted((side, side), boxes), np.array(boxes)


def find(source, profile=KNOWS_256, **given):
    network = KnowsOneSize(profile=profile)
    return run_finder(source, network=network, **given), network


@pytest.mark.parametrize("length", [40, 80, 160, 300])
def test_probing_finds_the_zoom_at_which_objects_are_known(length):
    image, boxes = bars(2000, length)
    (prediction,), _ = find(image)
    assert prediction.scale.reason == "probe"
    assert 28 < prediction.scale.zoom * length < 48
    assert len(prediction.detections) == len(boxes)
    assert rotated_iou(boxes, prediction.detections.boxes).max(1).min() > 0.75


def test_a_scene_in_which_probing_finds_nothing_is_seen_as_in_training():
    (prediction,), _ = find(painted((6000, 6000), [[5900, 150, 40, 14, 0]]))
    assert (prediction.scale.zoom, len(prediction.detections)) == (1, 1)


def test_objects_far_smaller_than_the_known_ones_get_more_zoom_than_in_training():
    profile = InputProfile(source_size=1024, input_size=256, object_sizes=(24.0,))
    (prediction,), _ = find(bars(2048, 96)[0], profile)
    assert prediction.scale.zoom == pytest.approx(40 / 96, rel=0.2)


@pytest.mark.parametrize("side", [100, 256, 300])
def test_an_ordinary_image_takes_one_pass(side):
    (prediction,), network = find(painted((side, side), []))
    assert (network.inputs, prediction.scale.reason) == (1, "size")


def test_tile_and_imgsz_override():
    image = bars(500, 40)[0]
    assert find(image, tile=0)[0][0].scale == (256 / 500, "tile", True, 1)
    assert find(image, tile=128)[0][0].scale[:2] == (2, "tile")
    network = KnowsOneSize(profile=KNOWS_256)
    assert run_finder(image, network=network, imgsz=320)[0].scale[:2] == (320 / 500, "imgsz")
    assert network.batches == [(1, 320, 320, 3)]


def test_a_video_and_a_run_of_like_files_share_their_probing():
    image = bars(1024, 160)[0]
    for index in range(40):
        put(f"photos/{index}.png", image)
    for source, most in ((put_video("a.avi", [image] * 200), 220), ("photos", 40 * 3 + 2 * 13)):
        predictions, network = find(source)
        assert {prediction.scale.zoom for prediction in predictions} == {0.25}
        assert network.inputs <= most


@pytest.mark.parametrize(("usual", "odd"), [(40, 160), (160, 40), (80, 160), (160, 80), (80, 40)])
@pytest.mark.parametrize("place", [0, 3, 4])
def test_each_file_checks_the_zoom_of_its_folder(usual, odd, place):
    lengths = [odd if index == place else usual for index in range(8)]
    for index, length in enumerate(lengths):
        put(f"photos/{index}.png", bars(1024, length)[0])
    assert [prediction.scale.zoom for prediction in find("photos")[0]] == pytest.approx([40 / own for own in lengths])


def test_arrays_share_probing_only_while_they_look_alike():
    near, far = bars(1024, 160)[0], bars(1024, 40)[0]
    once = find(near)[1].inputs
    assert find([near] * 3)[1].inputs == once + 2
    assert [prediction.scale.zoom for prediction in find([near, far, near])[0]] == [0.25, 1, 0.25]


def put_map(path, image, metres, crs="EPSG:32633", north=4_000_000):
    transform = rasterio.Affine(metres, 0, 500_000, 0, -metres, north)
    with rasterio.open(path, "w", "GTiff", *image.shape[1::-1], 3, crs, transform, "uint8") as raster:
        raster.write(image.transpose(2, 0, 1))
    return path


def test_ground_sample_distance_decides_where_both_know_it(tmp_path):
    image, knows = bars(1024, 80)[0], InputProfile(source_size=256, input_size=256, gsd_range=(0.5, 0.5))
    for source, given in ((put_map(tmp_path / "a.tif", image, 0.25), {}), (image, {"gsd": 0.25})):
        (prediction,), network = find(source, knows, **given)
        assert prediction.scale[:2] == (pytest.approx(0.5, rel=0.01), "gsd")
        assert network.inputs == prediction.scale.tiles
    assert find(image, gsd=0.25)[0][0].scale.reason == "probe"


def test_web_mercator_metres_are_not_taken_for_the_grounds(tmp_path):
    at_60_north = put_map(tmp_path / "a.tif", painted((64, 64), []), 1.0, "EPSG:3857", 8_399_738)
    assert image_georeference(at_60_north).gsd((64, 64)) == pytest.approx(0.5, rel=0.01)


def images(count, side, width):
    return [sample_of([[99, 99, 3 * width, width, 0]] * 3, size=(side, side), image="a.jpg") for _ in range(count)]


@pytest.mark.parametrize("imgsz", [640, 1024])
@pytest.mark.parametrize("side", [2040, 2056, 6000])
def test_training_tiles_small_objects_and_not_large_ones(side, imgsz):
    small, large = (measure_scale(images(5, side, width), imgsz, None) for width in (4, 300))
    assert (small.tiled, small.source_size, large.tiled) == (True, imgsz, False)


@pytest.mark.parametrize(("width", "span"), [(20, 500), (80, 2056), (40, 1000)])
def test_one_large_scene_gets_its_own_scale_and_changes_no_other(width, span):
    samples = [*images(20, 500, 20), sample_of([[99, 99, 3 * width, width, 0]] * 500, size=(2056, 2056))]
    profile = measure_scale(samples, 320, None)
    assert [span_of(sample, profile) for sample in samples] == [500] * 20 + [pytest.approx(span, rel=0.01)]
    widths = TrainingViews(samples, 320, profile, Augmentation()).unposed_boxes()[:, 3]
    assert widths == pytest.approx(12.8, rel=0.05)
    assert span_of(samples[-1], measure_scale(samples, 320, 0)) == 2056


def test_a_model_remembers_its_scale_and_finds_enlarged_objects(trained, scenes, capsys):
    assert main(["info", f"model={trained}"]) == 0
    assert "Scale: 128 px images, whole, at imgsz=128" in capsys.readouterr().out
    for sample in load_dataset(scenes).split("val"):
        put(f"large/{sample.image.name}", cv2.resize(cv2.imread(str(sample.image)), None, fx=4, fy=4))
        labels = sample.image.parents[2] / "labels/val" / f"{sample.image.stem}.txt"
        put(f"large/{labels.name}", labels.read_text())
    model = YOLO(trained)
    automatic, whole = (model.val(data="large", plots=False, tile=tile).box.map for tile in (None, 0))
    assert automatic > whole - 0.03 > 0.2
    assert "by probing" in capsys.readouterr().out


def test_a_4k_junction_has_vehicles_and_no_ships(shared, capsys):
    (result,) = YOLO(shared / "weights/yolo26n-obb.pt")(shared / "formats/drone-4k/images")
    assert {result.names[int(index)] for index in result.obb.cls} == {"small vehicle", "large vehicle"}
    assert 70 <= len(result) <= 85
    assert str(result.scale) in capsys.readouterr().out


def test_a_photo_from_higher_up_finds_in_its_folder_what_it_finds_alone(shared):
    original = cv2.imread(str(next((shared / "formats/drone-4k/images").iterdir())))
    photo = cv2.resize(original, (1920, 1080), interpolation=cv2.INTER_AREA)
    far = cv2.resize(original, (640, 360), interpolation=cv2.INTER_AREA)
    for index in range(2):
        put(f"photos/{index}.jpg", photo)
    put("photos/far.jpg", np.tile(far, (3, 3, 1)))
    model = YOLO(shared / "weights/yolo26n-obb.pt")
    (alone,) = model("photos/far.jpg")
    *near, among_others = model("photos")
    assert among_others.scale == alone.scale
    assert alone.scale.zoom > near[0].scale.zoom
    assert len(among_others) == len(alone) > len(near[0])


def test_the_parts_of_one_object_are_no_evidence_for_a_finer_zoom():
    ship_and_harbour = np.array([[100.0, 100, 120, 30, 0], [400, 100, 200, 200, 0]])
    coarser = Detections(ship_and_harbour, np.array([0.6, 0.9]), np.array([0, 1]))
    # Its bow, itself again, a boat in the harbour, and a boat in open water.
    boxes = np.array([[140.0, 100, 30, 12, 0], [100, 100, 110, 30, 0], [400, 100, 30, 12, 0], [700, 100, 30, 12, 0]])
    finer = Detections(boxes, np.full(4, 0.8), np.zeros(4, int))
    assert _without_fragments(finer, coarser).boxes.tolist() == boxes[1:].tolist()
