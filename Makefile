PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when they are first used, which is far fewer than pip would compile.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-bounds lint bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

.venv/dev-ready: .venv/ready
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

demo: .venv/ready
	$(BIN)/tonnage demo

test: .venv/dev-ready
	$(BIN)/pytest --numprocesses auto --dist loadfile

# Compiled code checks no index, so a wrong one would go unseen. Compiling is most of the time, so
# nothing is optimised.
test-bounds: .venv/dev-ready
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest --numprocesses auto --dist loadfile \
		tests/simulation/test_against_references.py tests/engine/test_devices.py \
		tests/scheduling/test_reference.py tests/scheduling/test_snapshot.py tests/usage \
		tests/sources/kubernetes/test_copies.py tests/scheduling/test_replica_runs.py

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev-ready
	$(BIN)/python -m benchmarks $(ONLY)
