PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Only the modules that get imported are compiled, which saves minutes.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The tests' networks take far longer to compile than to run.
QUICK := OMP_NUM_THREADS=1 XLA_FLAGS="--xla_backend_optimization_level=0 \
	--xla_cpu_parallel_codegen_split_count=1"

BACKENDS := test-tensorflow test-jax test-torch

.PHONY: demo test test-once lint $(BACKENDS)

demo: $(VENV)/base.installed
	$(BIN)/gmpcaps train digits_gmp --out runs/demo --overwrite
	$(BIN)/gmpcaps export runs/demo runs/demo_saved_model --overwrite

test: $(VENV)/dev.installed
	$(MAKE) --jobs=2 --output-sync --keep-going test-once $(BACKENDS) lint

$(BACKENDS): test-%: $(VENV)/dev.installed
	KERAS_BACKEND=$* $(QUICK) $(BIN)/pytest --quiet -m 'not once'

# torch compiles nothing, so it is the quickest for small networks.
test-once: $(VENV)/dev.installed
	KERAS_BACKEND=torch $(QUICK) $(BIN)/pytest --quiet -m once

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) torch==2.13.0 --editable '.[dev,hub,jax,litert,onnx]'
	touch $@ $(VENV)/base.installed
