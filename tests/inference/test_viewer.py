"""The viewer in Chromium, by mouse, touch and keyboard; and what `jcpb review` does with its marks."""

import csv
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main
from jcpb_yolo.commands.review import review
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.imagery.scenes import ArrayScene
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.vectors import read_vector
from jcpb_yolo.predict.outputs import open_outputs, wanted_outputs
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import PredictSettings, resolve
from jcpb_yolo.sources.finding import sources_of
from tests.helpers import BrightBoxFinder, put, random_boxes, snapshot
from tests.inference.test_survey import SEA, SHIPS, assert_each_once, put_quarters, read_layer, survey
from tests.inference.test_visits import ARRIVED, LATER, sea_with

NAME = "=</script><img src=x onerror=alert(1)>"
FOUR = Detections(SHIPS, np.array([0.9, 0.3, 0.7, 0.5]), np.array([0, 0, 1, 0]))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1140, "height": 700}, offline=True, has_touch=True)
    page, problems = context.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or problems.append(request))
    yield page
    context.close()
    assert not problems


def write_run(found=FOUR, pixels=SEA, files=("a #1 <b>?.png", "index.png")):
    network = BrightBoxFinder()
    network.names = {0: "ship", 1: NAME}
    settings = resolve(PredictSettings, {}, {"gsd": 0.5, "save_html": True})
    with ExitStack() as stack:
        outputs = open_outputs(wanted_outputs(settings), Path("run"), settings, network, stack)
        for source in sources_of([put(f"in/{file}", pixels).absolute() for file in files]):
            for output in outputs:
                output.write(Prediction(source, None, ArrayScene(pixels, PixelMapping()), found, network.names, {}))


def open_image(page, number=0):
    page.goto(Path("run/index.html").resolve().as_uri())
    page.locator("figcaption a").nth(number).click()
    page.wait_for_selector("#rows div")


def on_screen(page, point):
    view = page.evaluate("picture.view")
    return [(point[0] - view["x"]) * view["zoom"], (point[1] - view["y"]) * view["zoom"]]


def colour_at(page, point):
    page.wait_for_load_state("networkidle")
    page.wait_for_timeout(300)
    x, y = map(round, on_screen(page, point))
    return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)[y, x].tolist()


def details(page):
    return page.locator("#details b").all_inner_texts()


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return shutil.copy(download.value.path(), download.value.suggested_filename)


def test_fifty_thousand_boxes_by_mouse(page):
    pixels = np.zeros((2400, 3200, 3), np.uint8)
    pixels[:, 1600:] = 0, 0, 200
    boxes = np.vstack([random_boxes(49_999, 1500, sizes=(4, 12)), [2400, 1200, 200, 80, 0.5]])
    found = Detections(boxes, np.linspace(0.25, 0.95, 50_000), (np.arange(50_000) % 5 == 4).astype(int))
    write_run(found, pixels, ["a #1 <b>?.png"])
    open_image(page)
    assert page.title() == "a #1 <b>?.png"
    assert page.locator("#classes span").all_inner_texts() == ["ship", NAME]
    assert page.locator("#classes b").all_inner_texts() == ["40000", "10000"]
    assert colour_at(page, (2900, 2000)) == pytest.approx([0, 0, 200], abs=4)
    page.locator("#conf").fill("0.6")
    assert int(page.inner_text("#total")) == (found.scores.round(4) >= 0.6).sum()
    page.mouse.move(*on_screen(page, (2400, 1200)))
    page.mouse.wheel(0, -600)
    page.wait_for_function("picture.view.zoom > 0.6")
    page.mouse.click(*on_screen(page, (2440, 1220)))
    assert details(page) == ["0.95", "100", "40", "28.65"]
    assert page.locator("#rows div").count() < 40


def test_a_click_on_the_centre_of_any_box_in_a_marina_selects_it(page, shared):
    (result,) = YOLO(shared / "weights/yolo26n-obb.pt")(shared / "formats/dota/images/P0706.png", save_html=True)
    page.goto(Path("runs/obb/predict/P0706.html").resolve().as_uri())
    wrong = page.evaluate("""every.filter((index) => {
        const [x, y] = centreOf(index), point = picture.map.latLngToContainerPoint([-y, x]);
        find("#map").dispatchEvent(new MouseEvent("click", { clientX: point.x, clientY: point.y }));
        return state.selected !== index;
    })""")
    centres = result.obb.xywhr.numpy()[:, :2]
    is_concentric = np.sort(np.linalg.norm(centres[:, None] - centres, axis=-1), axis=1)[:, 1] < 4  # two classes' boxes
    assert len(result) > 600
    assert is_concentric[wrong].all()


def test_going_back_shows_what_the_controls_say(page):
    write_run()
    open_image(page)
    page.locator("#conf").fill("0.6")
    page.locator("#classes input").last.uncheck()
    page.click("h1 a")
    page.go_back()
    assert (page.input_value("#conf"), page.locator("#classes input").last.is_checked()) == ("0.6", False)
    assert (page.inner_text("#total"), page.evaluate("picture.shown")) == ("1", [0])


def test_a_hidden_box_is_no_longer_selected(page):
    write_run()
    open_image(page)
    page.mouse.click(*on_screen(page, SHIPS[2]))
    assert details(page)[0] == "0.70"
    page.locator("#classes input").last.uncheck()
    assert (details(page), page.evaluate("picture.selected")) == ([], -1)


def test_the_picture_cannot_be_lost(page):
    write_run()
    open_image(page)
    for _ in range(4):
        page.mouse.move(780, 350), page.mouse.down(), page.mouse.move(60, 300, steps=3), page.mouse.up()
    page.wait_for_function("Math.abs(picture.map.getCenter().lng - 600) < 3")
    page.click("#fit")
    assert on_screen(page, (300, 250)) == pytest.approx([400, 350], abs=2)


def test_fingers_zoom_pan_and_select(page):
    write_run()
    open_image(page)
    session, before = page.context.new_cdp_session(page), page.evaluate("picture.view")

    def gesture(*moments):
        for index, points in enumerate(moments):
            touches = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
            session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if index else "touchStart", "touchPoints": touches}
            )
            page.wait_for_timeout(80)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_timeout(200)
        return page.evaluate("picture.view")

    pinched = gesture(*([(400 - reach, 350), (400 + reach, 350)] for reach in (50, 70, 100)))
    assert pinched["zoom"] == pytest.approx(2 * before["zoom"], rel=0.1)
    assert gesture([(400, 350)], [(350, 350)], [(300, 350)], [(300, 351)])["x"] > pinched["x"] + 20
    page.touchscreen.tap(*on_screen(page, SHIPS[0]))
    page.wait_for_function("state.selected === 0")


def test_the_keyboard_alone_zooms_pans_and_selects(page):
    write_run()
    open_image(page)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert details(page)[0] == "0.90"
    before = page.evaluate("picture.view")
    page.keyboard.press("Equal")
    page.wait_for_function(f"picture.view.zoom > {1.9 * before['zoom']}")
    zoomed = page.evaluate("picture.view")
    page.keyboard.press("ArrowRight")
    page.wait_for_function(f"picture.view.x > {zoomed['x'] + 10}")


def test_a_page_without_its_tiles_says_so(page):
    write_run()
    shutil.rmtree("run/index_tiles")
    open_image(page, 1)
    assert "Keep the folder index_tiles" in page.wait_for_selector("#message").inner_text()


def test_marks_survive_a_reload_and_become_labels(page):
    write_run(files=("a.png", "b.png", "untouched.png"))
    open_image(page)
    page.keyboard.press("n")
    assert details(page)[0] == "0.30"
    for key in ("r", "a", "c", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    page.reload()
    assert page.locator("#rows span:last-child").all_inner_texts() == ["rejected", "accepted", "reclassified", ""]
    page.click("#columns >> text=Length")
    page.click("#columns >> text=Length")
    assert page.locator("#rows span:nth-child(3)").all_inner_texts() == ["45.0", "30.0", "25.0", "15.0"]
    open_image(page, 1)
    page.keyboard.press("n"), page.keyboard.press("a")
    marks = downloaded(page, "#save")
    assert main(["review", f"marks={marks}", "to=yolo", "out=labels"]) == 0
    first, second = load_dataset("labels").split("train")
    assert (first.image.name, first.classes.tolist(), second.classes.tolist()) == ("a.png", [0, 0, 0], [0, 0, 1, 0])
    assert rotated_iou(first.boxes, SHIPS[[0, 2, 3]], aligned=True).min() > 0.97

    page.evaluate("localStorage.clear()")
    open_image(page)
    page.set_input_files("#chooser", marks)
    page.wait_for_selector("text=rejected")
    write_run(FOUR[:3], files=["a.png"])
    with pytest.raises(InputError, match="now shows other boxes"):
        review(marks, "again", to="yolo")


def test_what_is_shown_is_downloaded(page):
    write_run(files=["a.png"])
    open_image(page)
    page.locator("#conf").fill("0.6")
    rows = list(csv.DictReader(Path(downloaded(page, "#csv")).read_text().splitlines()))
    assert [(row["class"], row["length_m"]) for row in rows] == [(f"'{NAME}", "25"), ("ship", "45")]


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".parquet"])
def test_a_surveys_changes_are_on_one_map_and_its_marks_correct_the_layer(page, suffix):
    put_quarters("in/2023")
    put_quarters("in/2024", sea_with(LATER), [(0, 0, 600, 500)])
    survey(visits="folder", save_html=True, layer=f"ships{suffix}", crs=32633)
    page.goto(Path("runs/obb/predict/2023/3.html").resolve().as_uri())
    page.wait_for_selector("#rows div")
    assert page.locator("#changes label").all_inner_texts() == ["gone\n3", "new\n4", "unchanged\n1"]
    page.click("#fit")
    assert colour_at(page, SHIPS[3])[0] > 240
    page.select_option("#visit", "2024")
    assert colour_at(page, SHIPS[3])[0] < 50
    page.locator("#changes input").first.uncheck()
    assert_each_once(read_layer(downloaded(page, "#geojson"))[0], LATER)
    page.mouse.click(*on_screen(page, ARRIVED[0]))
    page.click("#reject")
    page.click("#accept")
    before = snapshot(".")
    review(downloaded(page, "#save"), f"out/reviewed{suffix}", layer=f"ships{suffix}")
    layer = read_vector(Path(f"out/reviewed{suffix}"))
    assert (len(layer.shapes), layer.crs.to_epsg(), [*filter(None, layer.fields["review"])]) == (8, 32633, ["accepted"])
    assert list(layer.fields["change"]).count("new") == 3
    assert before.items() <= snapshot(".").items()
    review("marks.json", "labels", to="dota")
    assert_each_once(load_dataset("labels").split("train")[-1].boxes, np.delete(LATER, 1, 0))


@pytest.mark.parametrize(
    ("content", "message"), [("[]", "not a file that the viewer"), ({"file": "../x.html", "marks": {"0": {}}}, "run=")]
)
def test_bad_marks_are_named(content, message):
    text = content if isinstance(content, str) else json.dumps({"jcpb_marks": 1, "run": "run", "pages": [content]})
    with pytest.raises(InputError, match=message):
        review(str(put("marks.json", text)), "out", to="yolo")


def test_the_reports_examples_enlarge_and_come_in_order_of_cost(page, trained):
    page.goto((trained.parents[1] / "report.html").as_uri())
    kinds = page.locator("table").nth(1).locator("a").all_inner_texts()
    assert [title.lower().split(" (")[0] for title in page.locator("h3[id]").all_inner_texts()] == kinds
    assert "IoU 0." in page.inner_text("body")
    total = float(page.locator("table").nth(1).locator("td").nth(1).inner_text())
    by_class = page.locator("table").nth(2).locator("td:nth-child(2)").all_inner_texts()
    assert sum(map(float, by_class)) == pytest.approx(total, abs=0.2)
    picture = page.locator(".example img").first
    picture.click()
    assert picture.bounding_box()["width"] > 1000
