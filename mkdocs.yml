site_name: jcpb_yolo
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
exclude_docs: __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the web
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, members_order: source}
nav:
  - Start: README.md
  - Jobs:
      - docs/predict.md
      - docs/training.md
      - docs/cheap-labels.md
      - docs/scores.md
      - docs/survey.md
      - docs/traffic.md
      - docs/review.md
      - docs/labelling.md
      - docs/export.md
      - docs/jetson.md
  - Models:
      - docs/models.md
      - docs/detectors.md
      - docs/ablations.md
  - Reference:
      - docs/keys.md
      - docs/python.md
      - docs/datasets.md
      - docs/recipe.md
      - docs/scenes.md
      - docs/boxes.md
      - docs/hardware.md
      - docs/long-jobs.md
      - docs/settings.md
      - CHANGELOG.md
  - Figures:
      - docs/accuracy.md
      - docs/measurements.md
  - docs/architecture.md
