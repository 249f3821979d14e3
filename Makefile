PYTHON ?= python3
BIN := .venv/bin
PIP = $(BIN)/pip install --quiet $$($(BIN)/python .ci/constraints.py)

.PHONY: run test lint benchmark-setup

run: .venv/.installed
	$(BIN)/rarefold run

test: .venv/.tested
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --quiet

lint: .venv/.tested
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark-setup: .venv/.installed
	$(PIP) --requirement benchmarks/requirements.txt
	$(PIP) --no-deps smote_variants

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) .ci/constraints.py >/dev/null
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.tested: .venv/.installed
	$(PIP) --editable '.[dev,dask,spectra]'
	touch $@
