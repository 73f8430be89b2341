PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BACKENDS := test-tensorflow test-jax test-torch

.PHONY: demo test test-once lint $(BACKENDS)

demo: $(VENV)/base.installed
	$(BIN)/gmpcaps train digits_gmp --out runs/demo --overwrite
	$(BIN)/gmpcaps export runs/demo runs/demo_saved_model --overwrite

test: $(VENV)/dev.installed
	$(MAKE) --jobs=2 --output-sync --keep-going test-once $(BACKENDS) lint

$(BACKENDS): test-%: $(VENV)/dev.installed
	KERAS_BACKEND=$* OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -m 'not once'

# torch compiles nothing, so it is the quickest for small networks.
test-once: $(VENV)/dev.installed
	KERAS_BACKEND=torch OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -m once

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[dev,jax]'
	touch $@ $(VENV)/base.installed
