name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PYTHONUTF8: "1"

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.12
      - run: sudo apt-get update && sudo apt-get install -y gdal-bin libgl1
      - run: make lint docs test test-edge

  # The rest of the suite uses POSIX signals, limits and links.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --editable ".[openvino]" hypothesis pytest pytest-xdist
      - run: jcpb checks device=cpu
      - run: jcpb demo epochs=4
      - run: >-
          python -m pytest --numprocesses 2
          tests/hardware tests/training tests/nn tests/losses tests/engine/test_conversion.py
        env:
          OMP_NUM_THREADS: "1"
