# Each target first makes its virtual environment, if that is missing or out of date.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
# Without an NVIDIA GPU, torch comes from here, which spares 3 GB. Empty takes PyPI's.
CPU_TORCH ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
READY := .venv/.ready
# Two at a time, as the long tests have workers of their own. Idle threads must then not spin.
PYTEST = -n 2 --dist loadgroup --no-loadscope-reorder $(TESTS)

# $(call install,ENVIRONMENT,CONSTRAINTS,EXTRA)
define install
	if [ -n "$(CPU_TORCH)" ] && [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(1)/bin/pip install --quiet --retries 1 --no-deps --index-url $(CPU_TORCH) \
			--constraint $(2) torch 2>/dev/null || echo "No CPU build of torch: taking PyPI's"; \
	fi
	$(1)/bin/pip install --quiet --constraint $(2) --editable '.[$(3)]'
endef

.PHONY: demo test lint bench gpu test-lowest test-newest

demo: .venv/.demo
	$(BIN)/hubbub demo

test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/pytest $(PYTEST)

# With every package at its lower bound in pyproject.toml.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -o '"[A-Za-z][^"]*>=[^",]*' pyproject.toml | sed 's/"//; s/>=/==/' > .venv-lowest/constraints.txt
	$(call install,.venv-lowest,.venv-lowest/constraints.txt,dev)
	OMP_WAIT_POLICY=passive .venv-lowest/bin/pytest $(PYTEST)

# With the newest Python that torch supports, and the newest of every package.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	$(call install,.venv-newest,/dev/null,dev)
	OMP_WAIT_POLICY=passive .venv-newest/bin/pytest $(PYTEST)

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

.venv/.demo $(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14) and "Hubbub needs Python 3.11 to 3.14: name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(call install,.venv,constraints.txt,$(if $(filter $(READY),$@),dev,demo))
	touch $@
