# To choose a build of torch, name it: make install TORCH="torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python3
TORCH ?= torch==2.13.0
DEVICE ?= cuda
BIN := .venv/bin
EOLE := .venv-eole
OLDEST := .venv-oldest
# The files keep the order that tests/conftest.py gives them.
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-fast test-oldest lint generated docs bench check-gpu

install: .venv/installed

.venv/torch: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	touch $@

.venv/installed: .venv/torch
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/hf-clr demo --output_dir out/demo

test: install
	$(BIN)/pytest $(IN_PARALLEL)

test-fast: install
	$(BIN)/pytest $(IN_PARALLEL) -m "not slow"

# The same tests, on exactly the lower bounds in pyproject.toml.
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	sed -n '/^dependencies/,/^.project.scripts/p' pyproject.toml | grep -o '[^"]*>=[^"]*' | sed 's/>=/==/' > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --quiet --requirement $(OLDEST)/bounds.txt --editable ".[dev]"
	$(OLDEST)/bin/pytest $(IN_PARALLEL)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a setting or a public docstring has changed.
generated: install
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.keywords
	$(BIN)/python -m tools.help
	$(BIN)/ruff format --quiet hf_clr/keywords.py

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site --doctree-dir build/doctrees . site
	@echo "Open site/index.html"

# Eole pins its own dependencies, and uses aiohttp without declaring it.
$(EOLE)/installed:
	$(PYTHON) -m venv $(EOLE)
	$(EOLE)/bin/pip install --quiet $(TORCH)
	$(EOLE)/bin/pip install --quiet eole==0.6.4 aiohttp
	touch $@

bench: install $(EOLE)/installed
	EOLE_PYTHON=$(EOLE)/bin/python $(BIN)/python -m benchmarks.models.speed
	$(BIN)/python -m benchmarks.translation.decoding

# With DEVICE=cpu it runs on any machine, and takes the trials that are on record for that processor.
# PARTS="sharding memory" runs only those. benchmarks/check_device.py lists them.
check-gpu: install
	$(BIN)/python -m benchmarks.check_device $(DEVICE) $(PARTS)
