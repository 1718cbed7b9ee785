channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - torchvision
  - timm
  - huggingface_hub
  - safetensors
  - pycocotools
  - jinja2
  - defusedxml
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - pip
