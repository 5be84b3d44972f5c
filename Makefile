PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install study test lint

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

# Flags go in ARGS, as in: make study ARGS="--n 20"
study: install
	$(BIN)/foregone run $(ARGS)

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
