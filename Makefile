PYTHON ?= python3
BIN := .venv/bin

.PHONY: help install dev demo test faults kubernetes lint bench docs constraints clean

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Install the program as .venv/bin/streamagent

dev: .venv/installed-dev ## Install it with the tools for tests and checks

demo: install ## Watch the service learn from a simulated instrument
	$(BIN)/streamagent demo

test: dev ## Run the tests; those on Apache Kafka need Java and Maven
	$(BIN)/pytest -n 2 --dist worksteal

faults: dev ## Run the long form of the fault test, on three brokers (about 25 minutes)
	FAULTS=long $(BIN)/pytest -s tests/faults/test_exactly_once.py

kubernetes: dev .venv/kubernetes ## Apply deploy/kubernetes to a real API server; needs micromamba
	PATH="$(CURDIR)/.venv/kubernetes/bin:$$PATH" $(BIN)/pytest tests/deploy/on_kubernetes.py

lint: dev ## Check style, types and the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: dev .venv/quix ## Measure speed on Apache Kafka, beside the peers (15 to 60 minutes)
	$(BIN)/python -m benchmarks.rate --quix .venv/quix/bin/python --variants
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.library
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.rounds
	$(BIN)/python -m benchmarks.idle
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.report

docs: dev ## Generate the configuration reference
	$(BIN)/python docs/configuration.py > docs/configuration.md

constraints: $(BIN)/uv ## Pin the newest versions that fit
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate -o constraints.txt

clean: ## Remove the environment and the caches
	rm -rf .venv .*_cache .hypothesis build dist deploy/kafka/target

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode -c constraints.txt -e

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

.venv/quix: | $(BIN)/uv
	$(BIN)/uv venv -q --python $(BIN)/python $@
	$(BIN)/uv pip install -q --python $@/bin/python quixstreams==3.28.1

.venv/kubernetes: | $(BIN)/uv
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge kubernetes-server kubernetes-client etcd
