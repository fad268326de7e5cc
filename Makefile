# `make lab` opens the first lesson and `make test` runs the tests. Each builds .venv first if it must.

PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$each && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs driver 580 or newer. With no NVIDIA driver, no CUDA package is installed.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo ,cuda13 || echo ,cuda12))
INSTALLED := $(VENV)/installed$(CUDA)

# Tests run side by side, except on a GPU, where they would disturb each other's timings.
PARALLEL := $(if $(DRIVER),,-n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder)
# Side by side, the threads of BLAS and PyTorch would only spin on cores that other tests are using.
ONE_THREAD := $(if $(PARALLEL),OMP_NUM_THREADS=1)

.PHONY: lab test test-install lint install screenshots lessons recordings stale-recordings

# On a copy that git ignores, so that working through the lessons leaves notebooks/ as the tests expect it.
lab: $(INSTALLED)
	$(BIN)/xlab lab --folder my-lessons $(LAB_FLAGS)

# Many tests start a new Python, which would compile xlab anew wherever PYTHONDONTWRITEBYTECODE is set.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q xlab benchmarks
	$(ONE_THREAD) $(BIN)/pytest $(PARALLEL) $(TEST_FLAGS)

# Needs the network. PYTHON makes the new environments.
test-install: $(INSTALLED)
	XLAB_TEST_PYTHON=$(PYTHON) $(BIN)/pytest -n 2 --dist loadfile tests/install $(TEST_FLAGS)

# Needs Node.js too, for the checks of widgets/.
lint: $(INSTALLED) node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx tsc
	npx prettier --check "widgets/*.{js,ts}"

install: $(INSTALLED)

screenshots: $(INSTALLED)
	$(BIN)/python -m docs.screenshots

lessons: $(INSTALLED)
	$(BIN)/python -m docs.lessons

recordings: $(INSTALLED)
	$(BIN)/python -m docs.recordings

# Needs no GPU. It fails if there are any, so it is no part of `make test`.
stale-recordings: $(INSTALLED)
	$(BIN)/python -m docs.recordings --stale

$(INSTALLED): pyproject.toml
	@test -n "$(PYTHON)" || { echo "xlab needs Python 3.11 or newer: make PYTHON=/path/to/python3"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev$(CUDA)]"
	touch $@

node_modules: package.json
	npm install --no-package-lock --no-audit --no-fund
	touch $@
