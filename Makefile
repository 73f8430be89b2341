PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv is minutes quicker than pip. It reads none of pip's settings, so local wheels are passed on.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python $(PIP_FIND_LINKS:%=--find-links %)
unexport PYTHONDONTWRITEBYTECODE
# The tests' networks take far longer to compile than to run, and two suites share the cores.
QUICK := OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 MALLOC_TOP_PAD_=268435456 \
	XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"

# On a GPU, keep every bit of float32, and leave memory for the processes that tests start.
QUICK += NVIDIA_TF32_OVERRIDE=0 JAX_DEFAULT_MATMUL_PRECISION=highest XLA_PYTHON_CLIENT_PREALLOCATE=false

# macOS ships a make that is too old for this.
SYNC := $(if $(filter output-sync,$(.FEATURES)),--output-sync)

.PHONY: demo test test-tensorflow test-jax test-torch test-install lint

demo: $(VENV)/base.installed
	$(BIN)/gmpcaps train digits_gmp --out runs/demo --overwrite
	$(BIN)/gmpcaps export runs/demo runs/demo_saved_model --overwrite

test: $(VENV)/dev.installed
	$(MAKE) --jobs=2 $(SYNC) --keep-going test-torch test-tensorflow test-jax test-install lint

test-tensorflow test-jax: test-%: $(VENV)/dev.installed
	KERAS_BACKEND=$* $(QUICK) $(BIN)/pytest --quiet $(PYTEST_FLAGS) -m 'not once' tests

# torch compiles nothing, so it is the quickest for small networks, and runs the rest too.
test-torch: $(VENV)/dev.installed
	KERAS_BACKEND=torch $(QUICK) $(BIN)/pytest --quiet $(PYTEST_FLAGS) --ignore tests/test_install.py

# Apart, so that the two jobs end together.
test-install: $(VENV)/dev.installed
	KERAS_BACKEND=torch $(QUICK) $(BIN)/pytest --quiet $(PYTEST_FLAGS) tests/test_install.py

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --quiet

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/base.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) torch==2.13.0 --editable '.[dev,docs,jax,litert,onnx]'
	$(INSTALL) --no-deps aeon  # for its data alone, which an example reads
	touch $@ $(VENV)/base.installed
