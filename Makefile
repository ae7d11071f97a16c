# Needs only make and Python 3.11 or later. PYTHON=... chooses the interpreter for a new .venv.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BENCH ?= webhook endpoints enforcer audit planner commands status
BIN := .venv/bin
PIP := $(BIN)/python -m pip install -qq --disable-pip-version-check --no-deps --no-compile
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --generate-hashes \
	--custom-compile-command 'make lock'

.PHONY: help demo test test-node soak fuzz lint bench lock
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1	\2/p' Makefile

demo: .venv/runtime.stamp ## Start the webhook and send it the pods in examples/
	@$(BIN)/python examples/demo.py

test: .venv/dev.stamp ## Run the tests; ARGS goes to pytest
	$(BIN)/python -m pytest $(ARGS)

test-node: .venv/dev.stamp ## Run the tests that need a kubelet, in QEMU (as root); ARGS goes to pytest
	$(BIN)/python -m pytest tests/node $(ARGS)

soak: .venv/dev.stamp ## Churn pods on that node for 30 minutes, killing the enforcer at random
	$(BIN)/python -m pytest -rP tests/node/soak.py

fuzz: .venv/bench.stamp ## Fuzz each parser for 5 minutes (Linux on x86-64); ARGS="reviews --seconds 600" picks
	$(BIN)/python -m lab.fuzz $(ARGS)

lint: .venv/dev.stamp ## Check style, types and layering
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.stamp ## Run the benchmarks; BENCH=webhook picks one, and ARGS goes to it
	@status=0; for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name $(ARGS) || status=1; done; exit $$status

# The widest lock is solved first and constrains the others, so that all three can share one .venv.
lock: | $(BIN)/uv ## Lock pyproject.toml's dependencies; ARGS=--upgrade moves the pins
	$(COMPILE) --extra plan --group bench --no-annotate -o requirements/bench.txt $(ARGS)
	$(COMPILE) --extra plan --group dev --no-annotate -c requirements/bench.txt -o requirements/dev.txt
	$(COMPILE) --no-annotate -c requirements/bench.txt -o requirements/runtime.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "podqos needs Python 3.11 or later; name one with PYTHON=..." >&2; exit 2; }
	$(PYTHON) -m venv .venv

$(BIN)/uv:
	$(MAKE) .venv/dev.stamp

.venv/%.stamp: requirements/%.txt pyproject.toml | $(BIN)/pip
	@echo "Installing $< into .venv"
	@$(PIP) --require-hashes -r $<
	@$(PIP) --editable .
	@touch $@
