PYTHON ?= python3
PORT ?= 19092
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test kafka bench

# With LOG=path, analyzes that log. Without, serves the demo: a simulated shop, live.
run: .venv/.product
ifdef LOG
	$(BIN)/clicksift analyze $(LOG)
else
	$(BIN)/clicksift demo
endif

test: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadgroup

kafka: .venv/.product
	$(BIN)/python -m tests.support.kafka.broker --port $(PORT)

# Each beside its peers. LOGS=... adds real logs, and SETS=DIRECTORY names the sets to mine.
bench: .venv/.tools
	$(BIN)/python -m compileall -q agents clicksift schemas stream
	$(BIN)/python -m bench.speed --long $(LOGS)
	$(BIN)/python -m bench.sessions
	$(BIN)/python -m bench.watch
	$(BIN)/python -m bench.kafka
	$(if $(SETS),$(BIN)/python -m bench.mining $(SETS))
	$(BIN)/python -m bench.endurance

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Clicksift needs Python 3.15 or later")'
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.tools: .venv/.product
	$(INSTALL) -e '.[dev]'
	touch $@
