# Needs only Python 3.11 or later and make. Every target builds .venv first if it has to.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint install check-install clean

demo: $(INSTALLED)
	$(BIN)/dpcli run sample_data/hypotension.csv --config sample_data/dpcli.toml -o out

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

check-install:
	PYTHON=$(PYTHON) tests/install.sh

clean:
	rm -rf out sample_data/out build dist
