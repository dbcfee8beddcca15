import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detections import Detections
from jcpb_yolo.evaluation.diagnosis import Diagnosis
from jcpb_yolo.evaluation.matching import THRESHOLDS, Outlines
from jcpb_yolo.evaluation.report import write_report
from jcpb_yolo.evaluation.scorecard import Scorecard
from jcpb_yolo.evaluation.scores import confusion_matrix
from tests.evaluation.reference import voc_ap
from tests.helpers import put, random_boxes, sample_of, shape_iou

NAMES = {0: "ship", 1: "plane"}


def outlines(table):
    return Outlines.of(Detections.from_table(table))


def crowded_split(difficult_share):
    """Overlapping objects with quadrilateral labels; detections that jitter, repeat, misname and invent them."""
    rng, samples, found = np.random.default_rng(0), [], []
    for seed in range(5):
        boxes, classes = random_boxes(25, 130, seed, (12, 50)), rng.integers(2, size=25)
        boxes[15:] = boxes[:10] + rng.normal(0, [2, 2, 1, 1, 0.05], (10, 5))
        samples.append(sample_of(boxes, classes, rng.random(25) < difficult_share))
        samples[-1].corners += rng.normal(0, 0.7, (25, 4, 2))
        picks = rng.integers(25, size=60)
        guesses = boxes[picks] + rng.normal(0, [2, 2, 2, 2, 0.1], (60, 5)) * rng.uniform(0, 2, (60, 1))
        labels = np.where(rng.random(60) < 0.1, 1 - classes[picks], classes[picks])
        found.append(outlines(np.column_stack([guesses, rng.random(60), labels])))
    return samples, found


@pytest.mark.parametrize("protocol", ["voc07", "voc12"])
def test_dota_protocol_matches_the_shapely_scorer(protocol):
    samples, found = crowded_split(0.2)
    for score in Scorecard(samples, found, NAMES, protocol).classes:
        own = [s.keep(s.classes == score.index) for s in samples]
        truths = {i: list(zip(s.corners, s.difficult, strict=True)) for i, s in enumerate(own)}
        rows = [(i, s, c) for i, d in enumerate(found) for c, s, k in zip(*d, strict=True) if k == score.index]
        assert score.ap == pytest.approx(voc_ap(rows, truths, THRESHOLDS, protocol == "voc07"), abs=1e-9)
        assert 0.2 < score.ap[0] < 0.95


def test_coco_protocol_matches_pycocotools_given_shapely_iou():
    samples, found = crowded_split(0.2)

    def as_coco(objects):
        coco = COCO()
        objects = [item | {"id": number, "area": 1} for number, item in enumerate(objects, 1)]
        coco.dataset = {"images": [{"id": i} for i in range(5)], "categories": [{"id": 0}, {"id": 1}]}
        coco.dataset["annotations"] = objects
        coco.createIndex()
        return coco

    def objects(tables, key):
        return [
            {"image_id": i, "category_id": category, key: value, "shape": shapely.Polygon(corners)}
            for i, table in enumerate(tables)
            for corners, value, category in zip(*table, strict=True)
        ]

    class PolygonEval(COCOeval):
        def computeIoU(self, image, category):
            ranked = sorted(self._dts[image, category], key=lambda item: -item["score"])
            return np.array([[shape_iou(d["shape"], t["shape"]) for t in self._gts[image, category]] for d in ranked])

    truths = objects([(s.corners, s.difficult, s.classes) for s in samples], "iscrowd")
    reference = PolygonEval(as_coco(truths), as_coco(objects(found, "score")), "bbox")
    reference.evaluate()
    reference.accumulate()
    expected = reference.eval["precision"][:, :, :, 0, -1].mean(1).T
    assert np.allclose([score.ap for score in Scorecard(samples, found, NAMES, "coco").classes], expected)


def test_a_square_turned_45_degrees_fails_at_iou_75():
    found = outlines(np.array([[50, 50, 40, 40, np.pi / 4, 0.9, 0]]))
    figures = Scorecard([sample_of([[50, 50, 40, 40, 0]])], [found], NAMES, "coco").as_dict()
    assert (figures["AP50"], figures["AP75"], figures["mAP"], figures["angle_error"]) == pytest.approx((1, 0, 0.5, 45))


def one_error_of_each_kind():
    boxes = [[60 + 100 * i, 50, 60, 12, 0] for i in range(7)]
    rows = [
        [*boxes[0], 0.9, 0],
        [61, 50, 60, 12, 0, 0.85, 0],  # duplicate
        [*boxes[1], 0.8, 1],  # wrong class
        [260, 50, 60, 12, 0.6, 0.75, 0],  # wrong angle
        [385, 50, 60, 12, 0, 0.7, 0],  # poor fit
        [*boxes[6], 0.86, 0],
        *([60 + 100 * i, 150, 60, 12, 0, 0.6, 0] for i in range(4)),  # background
        [*boxes[4], 0.05, 0],  # low score; boxes[5] is missed
    ]
    sample = sample_of(boxes, size=(720, 200), image=put("<b>.png", size=(720, 200)))
    return Scorecard([sample], [outlines(np.array(rows))], {0: "<script>x</script>", 1: "b"}, "voc12")


def test_each_kind_of_error_is_found_and_priced():
    kinds = {kind.name: kind for kind in Diagnosis(one_error_of_each_kind()).error_kinds(5)}
    assert {name: kind.count for name, kind in kinds.items()} == dict.fromkeys(kinds, 1) | {"background": 4}
    # Ranked, the class's ten detections are right, right, seven wrong, right, among seven objects.
    baseline = (2 + 3 / 10) / 7
    assert kinds["background"].cost == pytest.approx((2 + 3 / 6) / 7 - baseline)
    assert kinds["low score"].cost == pytest.approx(3 / 7 - baseline)
    assert kinds["missed"].cost == pytest.approx((2 + 3 / 10) / 6 - baseline)
    assert kinds["wrong class"].cost == pytest.approx((2 + 3 / 4 + 4 / 11) / 7 - baseline)


def test_confusion_matrix():
    matrix = confusion_matrix(one_error_of_each_kind().images, 2, least_score=0.25)
    assert matrix.tolist() == [[2, 0, 7], [1, 0, 0], [4, 0, 0]]


def test_a_boundary_problem_shows_in_the_angle_slices():
    boxes = np.array([[100 * i, 50, 60, 12, np.radians(angle)] for i, angle in enumerate(range(-83, 90, 15))])
    rows = np.column_stack([boxes, np.ones(12), np.zeros(12)])
    rows[[0, -1], 4] = 0
    card = Scorecard([sample_of(boxes)], [outlines(rows)], NAMES, "coco")
    by_angle = list(Diagnosis(card).slices().values())[2]
    assert [row["AP50"] > 0 for row in by_angle] == [False, *[True] * 10, False]


def test_the_report_stands_alone_and_names_stay_text(tmp_path):
    write_report(one_error_of_each_kind(), tmp_path / "report.html", "<i>title", PixelMapping())
    page = (tmp_path / "report.html").read_text()
    assert page.count('src="data:image/jpeg') == page.count("src=") == 10
    assert "&lt;script&gt;x" in page
    assert not any(tag in page for tag in ("<script", "<i>", "<b>."))
