PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo config-reference test test-all test-slow test-gpu-pretend lint gpu-check gpu-wheels cluster-files

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
ifdef DATA
	$(BIN)/cvrunner cv --config laptop --data "$(DATA)" --out "$(or $(OUT),results/laptop)"
else
	$(BIN)/cvrunner demo --out "$(or $(OUT),results/demo)"
endif

# The config's JSON Schema and the tables of docs/configuration.md, from the descriptions in cvrunner/config.
config-reference: install
	$(BIN)/python -m scripts.config_reference

# In the order of the files, so that the longest, in tests/cluster, start early.
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
test: install
	$(PYTEST) -m 'not slow'

test-all: test test-slow test-gpu-pretend

test-slow: install
	$(PYTEST) -m slow

# The tests that need a GPU, on a pretend one. They show nothing of speed, memory or compiling.
test-gpu-pretend: install
	$(BIN)/python -m pytest -p tests.pretend_gpu -m gpu --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It makes no environment, since the machine may have no network: it uses .venv if there is one, else $(PYTHON) with
# the carried wheels. PRETEND=1 runs it on the pretend GPU.
CHECK_PYTHON := $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))
CARRIED := $(if $(filter $(BIN)/python,$(CHECK_PYTHON)),,$(wildcard wheels/*.whl))
gpu-check:
ifneq ($(CARRIED),)
	rm -rf wheels/installed
	$(CHECK_PYTHON) -m pip install --quiet --no-index --no-deps --target wheels/installed $(CARRIED)
endif
	$(if $(CARRIED),PYTHONPATH="wheels/installed:$$PYTHONPATH" )GPU_CHECK_PRETEND=$(PRETEND) \
		$(CHECK_PYTHON) -m benchmarks.gpu_check --out "$(or $(OUT),results/gpu-check)"

# The small packages that a typical PyTorch image lacks, to be copied to that machine with the repository.
GPU_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m benchmarks.gpu_check.wheels wheels $(GPU_PYTHON)

# What `ray up` copies to every node.
cluster-files: install
	rm -f dist/cluster/cvrunner-*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist/cluster .
	cp configs/constraints.txt dist/cluster/
