PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
EDITABLE := --config-settings-package lossflow:editable_mode=strict --editable
# The editable install links each file, so it is redone whenever the list of files changes.
LINKED := .venv/linked-$(firstword $(shell find src/lossflow flows tasks schemas -type f \
	-not -path '*/__pycache__/*' | sort | cksum))

.PHONY: setup demo test lint docs constraints

setup: $(LINKED)

demo: setup
	$(BIN)/lossflow demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/write_config.py
	$(BIN)/python docs/write_tables.py

# TensorFlow pins h5py itself, to another release for each version of Python.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate --no-emit-package h5py --output-file constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --requirement pyproject.toml --extra dev
	touch $@

$(LINKED): .venv/installed
	$(INSTALL) --no-deps --reinstall-package lossflow $(EDITABLE) .
	rm -f .venv/linked-*
	touch $@
