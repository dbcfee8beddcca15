"""The viewer's frames a second with 50,000 boxes, while it is dragged and zoomed in Chromium.

python benchmarks/viewer.py PHOTO
"""

import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

from jcpb_yolo.config import InputProfile, PixelMapping
from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.scenes import ArrayScene
from jcpb_yolo.predict.outputs import open_outputs, wanted_outputs
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import PredictSettings, resolve
from jcpb_yolo.sources.finding import sources_of

BOXES, SIDE = 50_000, 8000
# Each frame moves the view, and the time includes drawing the boxes anew once it settles.
MOVE = """async ([zoom, zooming]) => {
  const frame = () => new Promise(requestAnimationFrame), map = picture.map;
  picture.fit();
  const first = map.getZoom() + zoom;
  map.setZoom(first, { animate: false });
  await new Promise((resolve) => setTimeout(resolve, 1000));
  const start = performance.now();
  for (let step = 0; step < 90; step++) {
    if (zooming) map.setZoom(first + step / 45, { animate: false });
    else map.panBy([4, 2], { animate: false });
    await frame();
  }
  picture.drawBoxes();
  await frame();
  return 91000 / (performance.now() - start);
}"""


def write_run(photo, folder):
    pixels = cv2.resize(cv2.imread(photo), (SIDE, SIDE))
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 20, 8, -1.5), (SIDE, SIDE, 40, 14, 1.5), (BOXES, 5))
    found = Detections(boxes, rng.uniform(0.25, 1, BOXES), rng.integers(2, size=BOXES))
    network = SimpleNamespace(names={0: "car", 1: "bus"}, profile=InputProfile())
    settings = resolve(PredictSettings, {}, {"save_html": True})
    (source,) = sources_of([Path(photo).absolute()])
    with ExitStack() as stack:
        for output in open_outputs(wanted_outputs(settings), folder, settings, network, stack):
            output.write(Prediction(source, None, ArrayScene(pixels, PixelMapping()), found, network.names, {}))
    return folder / f"{source.output}.html"


def main(photo):
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = write_run(photo, Path(folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_selector("#rows div")
        print(f"Opens in {time.perf_counter() - start:.1f} s")
        for name, zoom, zooming in (("Dragging, whole", 0, False), ("Dragging, at 4×", 2, False), ("Zooming", 0, True)):
            print(f"{name}: {page.evaluate(MOVE, [zoom, zooming]):.0f} frames a second")


if __name__ == "__main__":
    main(sys.argv[1])
