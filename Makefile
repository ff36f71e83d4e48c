# `make demo` and `make test` do all set-up themselves, in .venv/.
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PYTHON ?= python3
CONDA_TOOL ?= $(firstword $(foreach t,micromamba mamba conda,$(shell command -v $(t) 2>/dev/null)))

.PHONY: env demo test lint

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
	"$(BIN)/python" -m pip install --quiet --no-warn-conflicts --editable ".[dev]"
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
