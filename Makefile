PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install study test test-slow lint bench

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

# Flags go in ARGS, as in: make study ARGS="--n 20"
study: install
	$(BIN)/foregone run $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

# Kills, workers and changed settings. For more kills: make test-slow ARGS="--kills 100"
test-slow: install
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

bench: install .llama
	$(BIN)/python -m pip install --quiet -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ARGS)

# llama.cpp, a peer in the benchmark and the server in some tests.
.llama:
	micromamba create --yes --quiet --prefix $(CURDIR)/.llama --channel conda-forge "llama.cpp=*=cpu*"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
