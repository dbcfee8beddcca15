PYTHON ?= python3
VENV ?= .venv
SHARED ?= ../shared
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo docs test test-faults test-tensorrt test-edge test-fiftyone test-gpu lint install

demo: install
	$(BIN)/jcpb demo

# The site keeps the repository's layout, so that one link serves both.
docs: install
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md CHANGELOG.md docs cfg examples build/manual
	$(BIN)/mkdocs build --strict

test: install
	$(PYTEST)

test-faults: install
	$(PYTEST) -m slow

test-tensorrt: install
	$(PYTEST) -m tensorrt

# EDGE_PYTHON names a Python 3.10, if python3.10 is not on the PATH.
test-edge: install
	$(PYTEST) -m edge

# FiftyOne pins its own versions of our packages, so it gets an environment on top of ours.
test-fiftyone: install
	$(BIN)/python -m venv --without-pip $(VENV)/fiftyone
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > $$(echo $(VENV)/fiftyone/lib/*/site-packages)/ours.pth
	$(VENV)/fiftyone/bin/python -m pip install --quiet fiftyone
	PYTHONPATH=. $(VENV)/fiftyone/bin/python -m pytest -m fiftyone

test-gpu: install
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "there is no GPU"'
	$(PYTEST) -m gpu
	$(BIN)/python benchmarks/geometry_speed.py
	$(BIN)/python benchmarks/speed $(SHARED)/weights/yolo26n-obb.pt $(SHARED)/data/vhr10 $(SHARED)/formats/video/*.mp4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
