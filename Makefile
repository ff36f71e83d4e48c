# `make demo` and `make test` do all set-up themselves, in .venv/.
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PYTHON ?= python3
CONDA_TOOL ?= $(firstword $(foreach t,micromamba mamba conda,$(shell command -v $(t) 2>/dev/null)))
TOOLS ?= $(HOME)/.cache/multiview-caption-tools

.PHONY: env demo test lint docker-check deploy-check

env: .venv/.installed

.venv/.created: environment.yml
	rm -rf "$(VENV)"
ifneq ($(CONDA_TOOL),)
	@echo "Building the full install in .venv/. This takes a few minutes, once."
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
		"$(CONDA_TOOL)" env create --quiet --prefix "$(VENV)" --file environment.yml
else
	@echo "No micromamba, mamba or conda was found, so this is the pip install. It leaves out"
	@echo "the detectron2 views, detector-train, and the Java that METEOR needs."
	$(PYTHON) -m venv "$(VENV)"
endif
	touch $@

.venv/.installed: .venv/.created setup.cfg
	"$(BIN)/python" -m pip install --quiet --no-warn-conflicts --editable ".[dev,bench]"
	touch $@

demo: env
	"$(BIN)/python" -m pipelines.demo demo

test: env
	"$(BIN)/python" -m pytest

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# DOCKER_CHECK=--help lists its flags.
docker-check:
	$(PYTHON) deploy/check_image.py $(DOCKER_CHECK)

# Needs no engine and no cluster. actionlint looks for shellcheck on the PATH.
deploy-check: $(TOOLS)/.installed
	PATH="$(TOOLS)/bin:$$PATH" actionlint .github/workflows/*.yml
	"$(TOOLS)/bin/shellcheck" .ci/run deploy/*.sh
	"$(TOOLS)/bin/docker-compose" --file deploy/compose.yaml config --quiet
	"$(TOOLS)/bin/kubernetes-validate" --strict deploy/*-job.yaml

$(TOOLS)/.installed:
	$(if $(CONDA_TOOL),,$(error deploy-check needs micromamba, mamba or conda for its tools))
	"$(CONDA_TOOL)" create --yes --quiet --prefix "$(TOOLS)" --override-channels \
		--channel conda-forge actionlint shellcheck docker-compose python=3.12 pip
	"$(TOOLS)/bin/python" -m pip install --quiet kubernetes-validate
	touch "$@"
