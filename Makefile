# Each target first makes the virtual environment, if it is missing or out of date.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint bench gpu

demo: $(READY)
	$(BIN)/hubbub demo

# Two at a time, as the long tests have workers of their own. Idle threads must then not spin.
test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	for name in benchmarks/[a-z]*.py; do $(BIN)/python $$name || exit; done

# To use a Python that has the packages already: make gpu GPU_PYTHON=python3
gpu: $(if $(GPU_PYTHON),,$(READY))
	PYTHONPATH="$(CURDIR)/src:$$PYTHONPATH" $(or $(GPU_PYTHON),$(BIN)/python) benchmarks/gpu.py \
		--out "$(or $(OUT),.)/gpu.json"

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Hubbub needs Python 3.11 or later: name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
