PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint gpu-check gpu-wheels cluster-files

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

# In the order of the files, so that the slow ones in tests/cluster start early.
test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It makes no environment, since the machine may have no network: it uses .venv if there is one, else $(PYTHON).
CHECK_PYTHON := $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))
gpu-check:
ifneq ($(wildcard wheels/*.whl),)
	$(CHECK_PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target wheels/installed wheels/*.whl
endif
	PYTHONPATH="wheels/installed:$$PYTHONPATH" $(CHECK_PYTHON) -m benchmarks.gpu_check --out "$(or $(OUT),results/gpu-check)"

# The small packages that an image made for torch tends to lack, to be copied to that machine with the repository.
GPU_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m pip download --quiet --dest wheels --only-binary :all: --python-version $(GPU_PYTHON) \
		--platform manylinux_2_17_x86_64 'pydantic>=2.10' 'filelock>=4.7'

# What `ray up` copies to every node.
cluster-files: install
	rm -f dist/cluster/cvrunner-*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist/cluster .
	cp configs/constraints.txt dist/cluster/
