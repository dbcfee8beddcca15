import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jcpb_yolo import YOLO
from jcpb_yolo.data.synthetic import generate_scene


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("weights", ["trained", "exported", "stock_weights"])
def test_each_thread_gets_its_own_result(weights, request, frequent_switches):
    model = YOLO(request.getfixturevalue(weights))
    images = [generate_scene(128, np.random.default_rng(seed))[0][: 128 - 24 * seed] for seed in range(4)]

    def predict(index):
        (result,) = model(images[index % 4], conf=1e-4, max_det=5, imgsz=128, verbose=False)
        return result.orig_img.shape, np.asarray(result.obb.data).round(2).tolist()

    expected = list(map(predict, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predict, range(80))) == expected * 20
