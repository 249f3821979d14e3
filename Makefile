PYTHON ?= python3
BIN := .venv/bin
PIP = $(BIN)/pip install --quiet $$($(BIN)/python .ci/constraints.py) $(PIP_FLAGS)

# A file's tests stay in one process and share its fixtures. tests/conftest.py orders the files.
PYTEST = $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --quiet
LIBRARY = _core schema impute sampling features classify regress spectra mixture model parameters \
	explanation reading history steps tasks metrics

.PHONY: run quick test lint gpu-check benchmark-setup

# DVC does not let Git ignore these two files, and a run fills them with this machine's results.
run: .venv/.installed
	-@git update-index --skip-worktree .rarefold/versions.json dvc.lock 2>/dev/null
	$(BIN)/rarefold run

quick: .venv/.tested
	$(PYTEST) -m "not slow" $(addprefix tests/,$(LIBRARY)) $(addprefix src/rarefold/,$(LIBRARY))

test: .venv/.tested
	$(PYTEST)

lint: .venv/.tested
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/.tested
	$(BIN)/python benchmarks/gpu_check.py

benchmark-setup: .venv/.installed
	$(PIP) --requirement benchmarks/requirements.txt
	$(PIP) --no-deps smote_variants

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) .ci/constraints.py >/dev/null
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.tested: .venv/.installed
	$(PIP) --editable '.[dev,dask,spectra,postgresql,text]'
	touch $@
