PYTHON ?= python3
TASK ?= Why is the sky blue?
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint

run: .venv/.run$(if $(RETINUE_MODEL),,-local)
	$(BIN)/retinue run examples/team.yaml "$(TASK)"

test: .venv/.test
	$(BIN)/python -m pytest -n 3 $(TESTS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.run-local: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[local]"
	@touch $@

.venv/.test: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/python
	$(INSTALL) --no-compile -r requirements-dev.txt
	@touch $@
