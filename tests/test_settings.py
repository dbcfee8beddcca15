import re
import time

import pytest
from ultralytics.utils import DEFAULT_CFG_DICT

from jcpb_yolo import InputError
from jcpb_yolo.config import CFG_DIR
from jcpb_yolo.settings import resolve
from jcpb_yolo.settings.resolving import DEFAULTS, KNOWN_KEYS, checked, mode_defaults
from jcpb_yolo.settings.schema import KEYS
from jcpb_yolo.threads import ordered_map, prefetched


@pytest.mark.parametrize("mode", ["train", "val", "predict", "track", "export"])
def test_every_key_has_one_default_of_its_type(mode):
    assert list(DEFAULTS) == list(KEYS)
    assert {key: checked(key, value) for key, value in mode_defaults(mode).items()} == mode_defaults(mode)


def test_ultralytics_keys_are_accepted_and_keep_their_values_unless_marked():
    assert DEFAULT_CFG_DICT.keys() <= KNOWN_KEYS
    marked = set(re.findall(r"^(\w+):.*# ours", (CFG_DIR / "default.yaml").read_text(), re.MULTILINE))
    assert {key for key, value in DEFAULT_CFG_DICT.items() if DEFAULTS.get(key, value) != value} == {*marked, "task"}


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
        resolve("predict", {}, given)


def test_values_take_their_usual_form():
    settings = resolve(
        "predict", {}, {"half": True, "classes": 2, "name": 7, "epochs": 3.0, "conf": None, "imgsz": (9, 8)}
    )
    assert (settings.quantize, settings.classes, settings.name) == (16, [2], "7")
    assert (repr(settings.epochs), settings.conf, settings.imgsz) == ("3", 0.25, [9, 8])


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
