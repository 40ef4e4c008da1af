PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The ROOT that PYTHON already has is used as it is; only without one is the wheel installed.
HAS_ROOT := $(shell $(PYTHON) -c "import importlib.util as u; print('yes' if u.find_spec('ROOT') else '')")

.PHONY: demo test lint bench validate

$(VENV)/installed: pyproject.toml $(wildcard macros/*)
	$(PYTHON) -m venv $(if $(HAS_ROOT),--system-site-packages) $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[test,lint$(if $(HAS_ROOT),,$(shell echo ,)root)]'
	$(BIN)/python -m compileall -q python
	touch $@

demo: $(VENV)/installed
	$(BIN)/roosig global data/demo.root --scan m=105:155:101 --seed 1 -o demo_result.root

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/run.py --models $(MODELS)
	$(BIN)/python benchmarks/combine_peers.py --models $(MODELS)
	$(BIN)/python benchmarks/limit_peers.py scan_speed hybrid_new --models $(MODELS)

validate: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/validate.py --models $(MODELS)
	$(BIN)/python benchmarks/limit_peers.py known scatter cards against_pyhf --models $(MODELS)
