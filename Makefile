PYTHON ?= python3.14
BIN := .venv/bin

.PHONY: install demo test notebooks lint

install: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pointseg demo

test: install
	$(BIN)/pytest

# Executes the notebooks in place.
notebooks: install
	PATH="$(CURDIR)/$(BIN):$$PATH" python -c 'import nbclient, nbformat, sys; [nbformat.write(nbclient.execute( \
	  nbformat.read(path, 4), "notebooks", record_timing=False), path) for path in sys.argv[1:]]' notebooks/*.ipynb

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports --no-cache
