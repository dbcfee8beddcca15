import re
import shutil

import pytest

from jcpb_yolo import YOLO
from jcpb_yolo.cli import parse
from jcpb_yolo.engine.options import DEFAULTS
from tests.helpers import ROOT, put

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [code for page in pages for code in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, trained, scenes):
    shutil.copy(trained, "best.pt")
    put("photos/harbour.jpg", (scenes.parent / "images/val/0000.jpg").read_bytes())
    exec(code, {"__name__": "example"})


def test_the_model_yaml_example_builds():
    (text,) = blocks("yaml", [ROOT / "docs/models.md"])
    assert YOLO(put("mine.yaml", text)).model.stride.tolist() == [8, 16, 32]


def test_commands_use_real_modes_and_keys():
    lines = [line.partition("#")[0].split() for code in blocks("bash") for line in code.splitlines()]
    keys = {key for words in lines if words[:1] == ["jcpb"] for key in parse(words[1:])[1]}
    assert keys - set(DEFAULTS) == {"to", "out"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
