# `make env` installs these, then PyAV, tidecv and a headless OpenCV with pip.
# Keep one package a line.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - torchvision
  - timm
  - transformers
  - huggingface_hub
  - safetensors
  - pycocotools
  - matplotlib-base
  - jinja2
  - defusedxml
  - tabulate
  - tqdm
  - filelock
  - scipy
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - pip
  - setuptools
  - wheel
