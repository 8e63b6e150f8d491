PYTHON ?= python3
OUT ?= results/$(if $(DATA),laptop,demo)
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
ifdef DATA
	$(BIN)/cvrunner cv --config laptop --data "$(DATA)" --out "$(OUT)"
else
	$(BIN)/cvrunner demo --out "$(OUT)"
endif

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
