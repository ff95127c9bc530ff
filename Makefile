PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-peers bench

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Skyloop needs Python 3.11 or later: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/skyloop demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m tests.get_browser
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-peers: install
	$(BIN)/python -m pip install --editable '.[transformers]'
	$(BIN)/python -m benchmarks.peers
	$(BIN)/pytest -m peers

bench: install
	$(BIN)/python -m benchmarks $(B)
