"""How many of Ultralytics' own OBB examples run when only the import is changed.

python benchmarks/stock_examples.py SIDE SOURCE DOCS WEIGHTS DOTA8

SIDE is stock or jcpb. SOURCE is Ultralytics' unpacked source package, DOCS its docs/en folder, WEIGHTS yolo26n-obb.pt,
and DOTA8 that dataset. The examples are the Python blocks of the OBB pages, the tests with OBB in their names or
parameters, and the tests of one model, which get the OBB model. Nothing is downloaded: every model and dataset name
means the files given, a URL means a DOTA8 image, and the docs' runs are cut to one small epoch.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

PAGES = ("tasks/obb.md", "datasets/obb/*.md")
TEST_FILES = ("test_python.py", "test_engine.py", "test_cli.py", "test_exports.py")
OF_ONE_MODEL = ("model_methods", "predict_txt", "predict_csv", "predict_gray", "predict_ndarray", "predict_callback")
OF_ONE_MODEL += ("workflow", "export_torchscript[", "export_onnx[", "export_onnx_nms_conf", "export_openvino[")
PLUGIN = f"""
def pytest_collection_modifyitems(items):
    def is_wanted(item):
        return "obb" in item.name.lower() or item.name.removeprefix("test_").startswith({OF_ONE_MODEL})
    items[:] = filter(is_wanted, items)
"""


def localised(code, side, image):
    if side == "jcpb":
        code = re.sub(r"(?m)^( *)from ultralytics import .*\bYOLO\b.*\n", r"\g<0>\1from jcpb_yolo import YOLO\n", code)
        code = re.sub(r"run\(f?\"yolo ", lambda call: call[0].replace("yolo ", "jcpb "), code)
    code = re.sub(r'\byolo(v8|11|26)[ns]-obb\.pt|path/to/best\.pt|(?<=spaces" / ")yolo26n\.pt', "yolo26n-obb.pt", code)
    code = re.sub(r"\b(coco8|DOTAv1(\.5)?|dota128|path/to/\w*data\w*|your_dataset)\.yaml", "dota8.yaml", code)
    code = re.sub(r"https://ultralytics.com/images/\w+\.jpg", str(image), code)
    code = code.replace('solution_assets("boats")', repr(str(image)))
    return re.sub(r"epochs=100, imgsz=\d+", "epochs=1, imgsz=256", code)


def tests_from(docs):
    for page in sorted(page for pattern in PAGES for page in docs.glob(pattern)):
        blocks = [textwrap.dedent(code) for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
        for number, code in enumerate(code for code in blocks if "import YOLO" in code):
            yield f"def test_obb_docs_{re.sub(r'[^a-z0-9]', '_', page.stem)}_{number}():", code


def prepare(folder, side, source, docs, weights, dota8):
    shutil.copytree(source / "tests", folder / "tests")
    shutil.copytree(dota8, folder / "dota8", ignore=shutil.ignore_patterns("*.yaml"))
    names = re.search(r"^names:.*?\n\n", (source / "ultralytics/cfg/datasets/dota8.yaml").read_text(), re.M | re.S)[0]
    (folder / "dota8.yaml").write_text(f"path: {folder / 'dota8'}\ntrain: images/train\nval: images/val\n{names}")
    for place in (folder, folder / "weights", folder / "weights/path with spaces"):
        place.mkdir(exist_ok=True)
        shutil.copy(weights, place / "yolo26n-obb.pt")
    image = min((folder / "dota8/images/val").iterdir())
    for file in (folder / "tests").glob("*.py"):
        file.write_text(localised(file.read_text(), side, image))
    pages = [f"{head}\n{textwrap.indent(localised(code, side, image), '    ')}" for head, code in tests_from(docs)]
    (folder / "tests/test_docs.py").write_text("\n".join(pages))
    (folder / "only_obb.py").write_text(PLUGIN)


def main(side, *paths):
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(folder, side, *(Path(path).resolve() for path in paths))
        files = [f"tests/{name}" for name in ("test_docs.py", *TEST_FILES)]
        command = [sys.executable, "-m", "pytest", "-p", "only_obb", "--junitxml=report.xml", *files]
        own = {"YOLO_CONFIG_DIR": scratch, "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
        places = [f"{name}_dir={folder / name}" for name in ("weights", "runs", "datasets")]
        subprocess.run(["yolo", "settings", *places], cwd=folder, env=os.environ | own, capture_output=True)
        subprocess.run(command, cwd=folder, env=os.environ | own, capture_output=True)
        for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
            problems = [f"{child.tag}: {child.get('message', '')[:160]!r}" for child in case]
            print(case.get("name"), *problems or ["passed"], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
