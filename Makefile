# Needs only Python 3.11 or later and make. Every target builds .venv first if it has to.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint benchmarks install check-install clean

demo: $(INSTALLED)
	$(BIN)/dpcli run sample_data/hypotension.csv --config sample_data/dpcli.toml -o out

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Some hours. ICU_SEPSIS=dynamics.npz adds the public ICU-Sepsis world: see docs/benchmarks.md.
# A missed target is printed, and does not stop the others.
BENCHMARK := $(BIN)/python tests/benchmarks
PUBLIC := $(if $(ICU_SEPSIS),--icu-sepsis $(ICU_SEPSIS))
benchmarks: build/icu.parquet
	-$(BENCHMARK)/truth_bench.py --intervals 20 $(PUBLIC)
	-for part in decisions sites policy strategies; do $(BENCHMARK)/hospital_bench.py $$part; done
	-$(BIN)/python -m tests.benchmarks.traps
	$(BIN)/python -m tests.benchmarks.evaluation_coverage
	$(BIN)/python -m tests.benchmarks.strategy_coverage --tables 100
	$(BIN)/python -m tests.benchmarks.strategy_coverage --tables 100 --effect 0
	$(BIN)/python -m tests.benchmarks.policies scenarios $(PUBLIC)
	$(BIN)/python -m tests.benchmarks.policies hospital
	$(BIN)/python -m tests.benchmarks.policies wards
	$(BENCHMARK)/planning.py
	$(BENCHMARK)/find_dps_speed.py $<
	$(BENCHMARK)/learn_kernel_speed.py $<
	$(BENCHMARK)/commands.py $<

build/icu.parquet: tests/benchmarks/icu_workload.py $(INSTALLED)
	mkdir -p build
	$(BIN)/python $< $@

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

check-install:
	PYTHON=$(PYTHON) tests/install.sh

clean:
	rm -rf out sample_data/out build dist
