PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

TEST_EXTRAS := brax playground evosax onnx render slurm ray optuna

.PHONY: install repro lint test test-all lock

install: $(VENV)/installed

# Bytecode is compiled up front because it cuts the import of JAX and gymnax to a third.
$(VENV)/installed: requirements.lock pyproject.toml
	test -x $(VENV)/bin/uv || ($(PYTHON) -m venv $(VENV) && $(VENV)/bin/python -m pip install --quiet uv)
	$(VENV)/bin/uv pip install --python $(VENV) --quiet --compile-bytecode -r requirements.lock
	$(VENV)/bin/uv pip install --python $(VENV) --quiet --no-deps --editable .
	touch $@

# Without git, as in a source archive, DVC has to be told so.
repro: install
	test -e .git || $(VENV)/bin/dvc config --local core.no_scm true
	$(VENV)/bin/dvc repro

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

test: lint
	$(VENV)/bin/pytest -n 2 --dist loadfile -m "not slow"

test-all: test
	$(VENV)/bin/pytest -m slow

lock:
	$(VENV)/bin/uv pip compile pyproject.toml --universal --python-version 3.11 --group dev \
		$(addprefix --extra ,$(TEST_EXTRAS)) --no-header --no-annotate --quiet -o requirements.lock
