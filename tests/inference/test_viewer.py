import shutil
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.scenes import ArrayScene
from jcpb_yolo.predict.outputs import OUTPUTS, open_outputs
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import PredictSettings, resolve
from jcpb_yolo.sources.finding import sources_of
from tests.helpers import BrightBoxFinder, random_boxes

NAME = "</script><img src=x onerror=alert(1)>"


def test_fifty_thousand_boxes_in_chromium():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    pixels = np.zeros((2400, 3200, 3), np.uint8)
    pixels[:, 1600:] = 0, 0, 200
    boxes = np.vstack([random_boxes(49_999, 1500, sizes=(4, 12)), [2400, 1200, 200, 80, 0.5]])
    found = Detections(boxes, np.linspace(0.25, 0.95, 50_000), (np.arange(50_000) % 5 == 4).astype(int))
    (source,), names = sources_of([Path("a #1 <b>?.png")]), {0: "ship", 1: NAME}
    network = BrightBoxFinder()
    network.names = names
    with ExitStack() as stack:
        (viewer,) = open_outputs(
            [OUTPUTS["save_html"]], Path(), resolve(PredictSettings, {}, {"gsd": 0.5}), network, stack
        )
        viewer.write(Prediction(source, None, ArrayScene(pixels, PixelMapping()), found, names, {}))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, problems, requests = browser.new_page(viewport={"width": 800, "height": 600}, offline=True), [], []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("a #1 <b>?.html").resolve().as_uri(), wait_until="networkidle")
        assert page.title() == "a #1 <b>?.png"
        assert page.locator("#classes span").all_inner_texts() == ["ship", NAME]
        assert page.locator("#classes b").all_inner_texts() == ["40000", "10000"]
        shot = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        assert shot[550, 700].tolist() == pytest.approx([0, 0, 200], abs=4)

        page.locator("#conf").fill("0.6")
        assert int(page.inner_text("#total")) == (found.scores.round(4) >= 0.6).sum()
        page.mouse.move(600, 300)
        page.mouse.wheel(0, -600)
        page.mouse.down(), page.mouse.move(400, 500, steps=4), page.mouse.up()
        page.mouse.click(470, 540)
        assert page.locator("#details b").all_inner_texts() == ["0.95", "100", "40", "28.65"]
        assert NAME in page.inner_text("#details")
        page.locator("#classes input").first.uncheck()
        assert page.inner_text("#total") == page.locator("#classes b").last.inner_text()
        browser.close()
    assert not problems
    assert all(url.startswith("file:") for url in requests)
    assert any("/0_2_1.jpg" in url for url in requests)
