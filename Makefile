PYTHON ?= python3
# One more than two cores hold, since many tests wait for leases and timeouts.
WORKERS ?= 3
BIN := .venv/bin
PROJECT := pyproject.toml requirements.lock setup.py \
	$(wildcard tierlog/records/kernel/*.py tierlog/records/kernel/*.pxd)
JARS := .tools/jars/kafka.fetched .tools/jars/spark.fetched
MODULE := infra/terraform/modules/tierlog

# PySpark comes as source, and its wheel would compress 450 MB of jars only to be unpacked again.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python \
	--constraints requirements.lock --build-constraints requirements.lock \
	--config-settings-package pyspark:--build-option=--compression=stored --editable

export PATH := $(PATH):$(CURDIR)/.tools/bin
# uv compiles no bytecode. Each module is compiled on its first import, and must then be cached.
unexport PYTHONDONTWRITEBYTECODE

# The Python packages install while the programs and jars download.
MAKEFLAGS += --jobs=2 --no-print-directory
# Maven's local repository takes one writer at a time.
MAKE_IN_TURN := MAKEFLAGS= $(MAKE) --silent

.PHONY: demo cluster test test-long test-clients test-infra lint format bench docs simulate \
	wheelhouse install dev tools clients minio etcd-release released lock

demo: .venv/$(if $(shell java -version >/dev/null 2>&1 && echo found),spark,base).installed
	$(BIN)/tierlog demo $(ARGS)

cluster: install
	@scripts/install-tools.sh etcd
	$(BIN)/tierlog cluster --data-dir data/cluster $(ARGS)

test: lint tools
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

test-long: dev tools clients minio etcd-release released
	$(BIN)/pytest -m long $(ARGS)

test-clients: dev tools
	@scripts/install-tools.sh go
	$(BIN)/python -m tests.client_suites $(ARGS)

test-infra: dev wheelhouse etcd-release
	@scripts/install-tools.sh terraform promtool mkfs.ext4
	$(BIN)/pytest -m infra $(ARGS)

wheelhouse: $(BIN)/uv
	@scripts/build-wheelhouse.sh

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy $(MODULE)/node_agent localstack
	$(BIN)/lint-imports

format: dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: dev tools minio released
	scripts/install-rabbitmq.sh
	@scripts/install-tools.sh postgres
	-@$(MAKE_IN_TURN) .tools/jars/pulsar.fetched
	$(BIN)/python -m benchmarks $(ARGS)

docs: dev
	$(BIN)/python -m scripts.reference

simulate: dev
	$(BIN)/python -m tests.simulator $(ARGS)

install: .venv/base.installed

dev: .venv/dev.installed

tools:
	@scripts/install-tools.sh etcd kcat java mvn chromium
	@$(MAKE_IN_TURN) $(JARS)

# After the others, which also install programs and jars.
clients: dev tools etcd-release
	@scripts/install-tools.sh go node postgres
	@scripts/build-clients.sh
	@$(MAKE_IN_TURN) .tools/jars/mirror.fetched .tools/jars/iceberg.fetched .tools/jars/flink.fetched \
		.tools/jars/connect.fetched .tools/jars/pulsar.fetched .tools/jars/pulsar5.fetched
	@for version in 3.5 4.0 4.1; do scripts/install-spark.sh $$version || exit; done

minio:
	@scripts/install-tools.sh minio

etcd-release:
	@scripts/install-tools.sh go
	@scripts/build-etcd.sh

released: $(BIN)/uv
	@scripts/install-released.sh

# Keeps the pinned versions that still fit. `make lock ARGS=--upgrade` takes the newest.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --no-config --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	@scripts/check-python.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --constraint requirements.lock uv

.venv/base.installed: $(PROJECT) | $(BIN)/uv
	@echo "Installing tierlog into .venv"
	@$(INSTALL) .
	@touch $@

.venv/spark.installed: $(PROJECT) | $(BIN)/uv
	@echo "Installing tierlog and PySpark (450 MB) into .venv"
	@$(INSTALL) ".[spark]"
	@touch .venv/base.installed $@

.venv/dev.installed: $(PROJECT) | $(BIN)/uv
	@echo "Installing tierlog, PySpark (450 MB) and the test tools into .venv"
	@$(INSTALL) ".[spark,dev]"
	@touch .venv/base.installed .venv/spark.installed $@

.tools/jars/%.fetched: scripts/jars/%.xml
	@echo "Fetching the $* jars into .tools/jars/$*"
	@rm -rf .tools/jars/$*
	@mvn --batch-mode --quiet --file $< \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
		-DincludeScope=runtime "-DoutputDirectory=$(CURDIR)/.tools/jars/$*"
	@touch $@
