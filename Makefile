# Every target does its own set-up, in ./.conda. CUDA=1 or CUDA=0 overrides the search for a GPU.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)

ENV := .conda
PYTHON := $(ENV)/bin/python
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 $(PYTHON) -m pytest
BUILD := $(if $(filter 1,$(CUDA)),cuda,cpu)

# Given as arguments, because conda cannot combine an environment file with a choice of build.
PACKAGES = $(shell sed -n 's/^  - //p' environment.yml \
	| sed -E -e 's/^(detectron2|pytorch)=.*/&=$(BUILD)*/' -e "s/.*/'&'/")
# Lets the CUDA build install where there is no driver, as on a cluster's login node.
ifeq ($(BUILD)$(shell command -v nvidia-smi),cuda)
export CONDA_OVERRIDE_CUDA ?= 12.9
endif
# Packages under ~/.local would shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: env demo test test-slow

env: $(ENV)/.installed

demo: env
	$(ENV)/bin/oshot-sga demo

test: env
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTEST) -n 2

test-slow: env
	$(PYTEST) -m slow

$(ENV)/.built-$(BUILD): environment.yml
	$(if $(CONDA),,$(error Detectron2 comes from conda-forge, so this needs micromamba, mamba \
		or conda on the PATH. To get one, see https://conda-forge.org/download/))
	"$(CONDA)" $(if $(wildcard $(ENV)/conda-meta),install,create) --yes --prefix ./$(ENV) \
		--override-channels --channel conda-forge $(PACKAGES)
	rm -f $(ENV)/.built-*
	touch $@

# tidecv, the tests' oracle, asks for opencv-python, which needs libGL. It gets the headless build.
# PyAV's own wheel brings FFmpeg with it, without the many packages of conda-forge's.
$(ENV)/.installed: $(ENV)/.built-$(BUILD) setup.py
	$(PYTHON) -m pip install av appdirs opencv-python-headless pandas seaborn tensorboard \
		types-PyYAML types-tabulate
	$(PYTHON) -m pip install --no-deps --no-build-isolation tidecv==1.0.1 --editable .
	touch $@
