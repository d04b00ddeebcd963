# Python 3.12 gets a faster JAX, so it is tried first. The last try is from outside this folder,
# where pyenv does not insist on .python-version.
FIND = -c 'import sys, ensurepip; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python3.12 $(FIND) || python3 $(FIND) || (cd / && python3 $(FIND)))
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo ptb test test-slow wheel lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/lmjax train --preset demo --out runs/demo
	$(BIN)/lmjax generate runs/demo --prompt "The " "A class " --temperature 0.7 --max-new-tokens 300

MINUTES ?= 5

ptb: .venv/installed
	test -n "$$LMJAX_DATA" || $(INSTALL) --editable '.[ptb]'
	$(BIN)/python experiments/ptb.py --minutes $(MINUTES)

test: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

# Installs a built wheel, with no extras, in a new environment, and does the main job outside the checkout.
wheel:
	PYTHON="$(PYTHON)" bash tools/check_wheel.sh

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "lmjax needs Python 3.11 or later, with venv. Name one: make PYTHON=..."; exit 2; }
	"$(PYTHON)" -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing lmjax into .venv"
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q lmjax
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	@touch $@
