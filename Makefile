PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock
PROJECT := pyproject.toml requirements.lock
KERNEL := setup.py $(wildcard tierlog/records/kernel/*.py tierlog/records/kernel/*.pxd)
JARS := $(patsubst scripts/jars/%.xml,.tools/jars/%.fetched,$(wildcard scripts/jars/*.xml))

export PATH := $(PATH):$(CURDIR)/.tools/bin

.NOTPARALLEL:
.PHONY: demo cluster test test-long lint format bench simulate install dev tools lock

demo: install
	@if java -version >/dev/null 2>&1; then $(MAKE) --no-print-directory .venv/spark.installed; fi
	$(BIN)/tierlog demo

cluster: install
	@scripts/install-tools.sh etcd
	$(BIN)/tierlog cluster --data-dir data/cluster $(ARGS)

test: dev lint tools
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

test-long: dev tools
	$(BIN)/pytest -m long $(ARGS)

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: dev tools
	$(BIN)/python -m benchmarks $(ARGS)

simulate: dev
	$(BIN)/python -m tests.simulator $(ARGS)

install: .venv/kernel.built

dev: install .venv/dev.installed

tools:
	@scripts/install-tools.sh etcd kcat java mvn
	@$(MAKE) --no-print-directory --silent $(JARS)

# Keeps the pinned versions that still fit. `make lock ARGS=--upgrade` takes the newest.
lock:
	$(BIN)/uv pip compile pyproject.toml --quiet --no-config --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --output-file requirements.lock $(ARGS)

$(BIN)/pip:
	@scripts/check-python.sh $(PYTHON)
	$(PYTHON) -m venv .venv

.venv/base.installed: $(PROJECT) | $(BIN)/pip
	@echo "Installing tierlog into .venv"
	@$(INSTALL) cython setuptools
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

.venv/spark.installed: .venv/base.installed
	@echo "Installing PySpark, about 450 MB"
	@$(INSTALL) --no-build-isolation --editable ".[spark]"
	@touch $@

.venv/dev.installed: .venv/base.installed
	@echo "Installing PySpark and the test tools"
	@$(INSTALL) --no-build-isolation --editable ".[spark,dev]"
	@touch $@

.venv/kernel.built: .venv/base.installed $(KERNEL)
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@

.tools/jars/%.fetched: scripts/jars/%.xml
	@echo "Fetching the $* jars into .tools/jars/$*"
	@rm -rf .tools/jars/$*
	@mvn --batch-mode --quiet --file $< \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
		-DincludeScope=runtime "-DoutputDirectory=$(CURDIR)/.tools/jars/$*"
	@touch $@
