PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := $(CURDIR)/.tools
CONDA := micromamba create --quiet --yes --override-channels -c conda-forge --prefix
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

# Strict mode lets mypy and import-linter follow the folder mapping of setup.cfg.
EDITABLE := --config-settings editable_mode=strict -e
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest

.PHONY: demo test test-large lint check-install check-bindings check-board check-gstreamer check-ros stream-tools install

demo: install
	$(BIN)/cabinbench demo

# A third process on two cores fills the time in which the tests of live streams only wait.
test: install stream-tools
	$(PYTEST) --numprocesses 3 --dist loadfile

test-large: install
	$(PYTEST) --numprocesses 2 --dist worksteal -m large

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: install
	PYTHON=$(BIN)/python scripts/check-install

check-bindings: install
	PYTHON=$(BIN)/python scripts/check-bindings

check-board: install $(TOOLS)/python3.10 $(TOOLS)/python3.12
	PYTHON=$(BIN)/python scripts/check-board $(TOOLS)/python3.1[02]/bin/python

check-gstreamer: install
	PYTHON=$(BIN)/python scripts/check-gstreamer

check-ros: install
	PYTHON=$(BIN)/python scripts/check-ros

# The RTSP tests skip without a server, which needs micromamba unless it is on PATH.
stream-tools: $(if $(shell command -v micromamba),$(TOOLS)/mediamtx)

# A strict install links file by file, so it is redone each time to pick up new files.
install: $(VENV)/.dependencies
	@$(BIN)/pip install -qq --no-deps --no-build-isolation $(EDITABLE) .

$(VENV)/.dependencies: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install -qq $(EDITABLE) ".[cpu,dev]"
	touch $@

$(TOOLS)/python%:
	$(CONDA) $@ python=$*

$(TOOLS)/mediamtx:
	$(CONDA) $@ mediamtx
