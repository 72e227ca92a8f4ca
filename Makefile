PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds lint bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev-ready: .venv/ready
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: .venv/ready
	$(BIN)/tonnage demo

test: .venv/dev-ready
	$(BIN)/pytest --numprocesses auto --dist loadfile

# Compiled code checks no index, so a wrong one would go unseen.
test-bounds: .venv/dev-ready
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses auto --dist loadfile \
		tests/simulation/test_against_references.py tests/engine/test_devices.py \
		tests/scheduling/test_reference.py tests/scheduling/test_snapshot.py tests/usage

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	$(BIN)/python -m benchmarks $(ONLY)
