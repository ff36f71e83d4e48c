# Each target does its own set-up. docs/development.md describes them.
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PYTHON ?= python3
CONDA_TOOL ?= $(firstword $(foreach t,micromamba mamba conda,$(shell command -v $(t) 2>/dev/null)))
TOOLS ?= $(HOME)/.cache/multiview-caption-tools
WHEEL_TEST := $(CURDIR)/build/wheel-test
PIP_INSTALL := -m pip install --quiet --no-warn-conflicts
# The tests' models are too small to share among threads, so each core takes whole files of tests.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest -n auto --maxprocesses 4 --dist loadfile

QUICK_TESTS := tests/multiview_core tests/test_saved_files.py \
	$(addprefix tests/extract/,images store) $(addprefix tests/caption/,data models text training)
# The tests that reach furthest into torch, transformers and timm.
WHEEL_TESTS := tests/extract/views tests/multiview_core/speed

.PHONY: env demo test test-quick test-wheel lint docker-check deploy-check

# $(call create,FILE) makes .venv/, with conda from that environment file. conda always starts
# afresh, because it would overwrite the files of packages that pip has added.
ifneq ($(CONDA_TOOL),)
define create
	rm -rf "$(VENV)"
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
		"$(CONDA_TOOL)" env create --quiet --prefix "$(VENV)" --file $(1)
endef
else
define create
	@echo "No micromamba, mamba or conda was found, so this is the pip install. It leaves out"
	@echo "the detectron2 views, detector-train, and the Java that METEOR needs."
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("Python 3.11 or later is needed. Name one, as in: make demo PYTHON=python3.12")'
	test -f "$(VENV)/pyvenv.cfg" -a -f "$(BIN)/pip" || $(PYTHON) -m venv --clear "$(VENV)"
endef
endif

env: .venv/.installed

.venv/.created: environment.yml
	@echo "Installing everything in .venv/. This takes a few minutes, once."
	$(call create,environment.yml)
	touch $@

.venv/.installed: .venv/.created setup.cfg
	"$(BIN)/python" $(PIP_INSTALL) --editable ".[dev,bench]"
	touch $@

.venv/.demo-created: environment.yml
	@echo "Installing what the demo needs in .venv/, once. 'make env' installs the rest."
	mkdir -p build && grep -Ev -e '- (detectron2|openjdk)' environment.yml >build/demo-environment.yml
	$(call create,build/demo-environment.yml)
	touch $@

.venv/.demo-installed: .venv/.demo-created setup.cfg
	"$(BIN)/python" $(PIP_INSTALL) --editable ".[demo]"
	touch $@

# Once `make env` has run, the demo uses that install.
demo:
	@$(MAKE) --silent $$(test -f .venv/.created && echo env || echo .venv/.demo-installed)
	"$(BIN)/python" -m pipelines.commands.demo demo

test: env
	$(PYTEST)

test-quick: env
	$(PYTEST) -m "not slow" $(QUICK_TESTS)

# The wheel with the newest packages that pip finds, run in a folder that holds no source.
test-wheel: export PYTHONPATH :=
test-wheel: WHEEL_PYTHON := "$(WHEEL_TEST)/venv/bin/python"
test-wheel:
	rm -rf "$(WHEEL_TEST)/dist" "$(WHEEL_TEST)/work"
	$(PYTHON) -m venv "$(WHEEL_TEST)/venv"
	$(WHEEL_PYTHON) $(PIP_INSTALL) --upgrade build pytest hypothesis
	$(WHEEL_PYTHON) -m build --quiet --outdir "$(WHEEL_TEST)/dist"
	$(WHEEL_PYTHON) -m pip uninstall --quiet --yes multiview-caption
	cd "$(WHEEL_TEST)/dist" && $(WHEEL_PYTHON) $(PIP_INSTALL) --no-compile \
		--upgrade --upgrade-strategy eager "$$(ls *.whl)[demo]"
	$(WHEEL_PYTHON) -m pip freeze | grep -E '^(torch|torchvision|transformers|timm)=='
	mkdir "$(WHEEL_TEST)/work" && cp -R tests pyproject.toml "$(WHEEL_TEST)/work"
	cd "$(WHEEL_TEST)/work" && $(WHEEL_PYTHON) -m pipelines.commands.demo
	cd "$(WHEEL_TEST)/work" && $(WHEEL_PYTHON) -m pytest $(WHEEL_TESTS)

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
