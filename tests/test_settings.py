import time
from dataclasses import FrozenInstanceError

import pytest
import yaml
from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo import InputError
from jcpb_yolo.settings import ExportSettings, PredictSettings, TrackSettings, TrainSettings, ValSettings, resolve
from jcpb_yolo.settings.modes import KNOWN_KEYS, MODES, STOCK_ONLY, defaults_of
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.threads import ordered_map, prefetched
from tests.helpers import ROOT, put


@pytest.mark.parametrize("kind", MODES)
def test_every_key_has_one_default_of_its_type_and_stays_as_it_was_set(kind):
    assert {key: checked(key, value) for key, value in defaults_of(kind).items()} == defaults_of(kind)
    settings = resolve(kind, {}, {})
    assert settings.as_dict() == defaults_of(kind) | {"mode": kind.mode}
    with pytest.raises(FrozenInstanceError):
        settings.iou = 0.5


def test_ultralytics_keys_are_known_and_keep_their_values_unless_the_manual_says():
    assert DEFAULT_CFG_DICT.keys() <= KNOWN_KEYS
    assert STOCK_ONLY.items() <= DEFAULT_CFG_DICT.items()
    ours = {key: value for kind in reversed(MODES) for key, value in defaults_of(kind).items()}
    different = {key for key, value in DEFAULT_CFG_DICT.items() if ours.get(key, value) != value}
    manual = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert {key for key in different if f"`{key}`" not in manual} <= {"task", "conf", "rect"}


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (ValSettings, {"save_crop": True}, "save_crop=True is not supported in val; it is for predict and track"),
        (PredictSettings, {"epochs": 3}, "epochs=3 is not supported in predict; it is for train"),
        (PredictSettings, {"lines": "a.geojson"}, "it is for track"),
        (TrackSettings, {"visits": "date"}, "it is for predict"),
        (TrainSettings, {"rect": True}, "not supported in train"),
        (TrainSettings, {"dropout": 0.5}, "not supported in train$"),
        (ExportSettings, {"tile": 512}, "not supported in export"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused_unless_it_is_off(kind, given, message):
    with pytest.raises(InputError, match=message):
        resolve(kind, {}, given)
    assert resolve(kind, {}, dict.fromkeys(given, False)) == resolve(kind, {}, {})


@pytest.mark.parametrize("kind", MODES)
@pytest.mark.parametrize("written_by", ["us", "stock"])
def test_a_whole_args_yaml_serves_any_mode(kind, written_by):
    stored = TrainSettings().as_dict() if written_by == "us" else DEFAULT_CFG_DICT | {"task": "obb"}
    settings = resolve(kind, {}, {"cfg": put("args.yaml", yaml.safe_dump(stored | {"imgsz": 96}))})
    assert settings.imgsz == 96
    assert getattr(settings, "rect", True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"conf": 25}, "a number from 0 to 1"),
        ({"epochs": 2.5}, "a whole number from 1"),
        ({"plots": "yes"}, "True or False"),
        ({"iou": float("nan")}, "a number from 0 to 1"),
        ({"imgsz": [1, 2, 3]}, r"\[height, width\]"),
        ({"stretch": [9, 1]}, r"\[low, high\], or scene"),
    ],
)
def test_a_wrong_value_is_named_with_what_is_expected(given, message):
    with pytest.raises(InputError, match=f"{next(iter(given))}=.* is not valid; expected .*{message}"):
        resolve(TrainSettings, {}, given)


def test_values_take_their_usual_form():
    settings = resolve(
        PredictSettings, {}, {"half": True, "classes": 2, "name": 7, "max_det": 3.0, "conf": None, "imgsz": (9, 8)}
    )
    assert (settings.quantize, settings.classes, settings.name) == (16, [2], "7")
    assert (repr(settings.max_det), settings.conf, settings.imgsz) == ("3", 0.25, [9, 8])


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_threads_keep_the_order_and_work_only_a_little_ahead(workers):
    started = []

    def work(item):
        started.append(item)
        time.sleep(0.001 * (item % 3))
        return -item

    for count, result in enumerate(ordered_map(work, prefetched(iter(range(1, 40))), workers), 1):
        assert result == -count
        assert len(started) <= count + workers
