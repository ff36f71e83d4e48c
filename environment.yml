# The full install, with detectron2 and Java. `make env` builds it in .venv/ and adds the project.
name: multiview-caption
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch=2.10
  - torchvision=0.25
  - detectron2=0.6
  - setuptools<81  # detectron2's model zoo imports pkg_resources
  - openjdk  # METEOR
  - click
  - numpy
  - pillow
  - python-lmdb
  - pycocotools
  - rich
  - safetensors
  - tensorboard
  - timm
  - transformers
