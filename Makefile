# Each target builds the virtual environment that it needs.
PYTHON ?= python3
PYTHONS ?= python3.11 python3.13
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-optimised test-nvidia test-gpu test-tensorflow test-oldest test-install test-platforms fuzz lint format docs surface bench

demo: .venv/base
	$(BIN)/tabular sql "select carrier, count(*) as flights, avg(delay) as mean_delay \
	from 'samples/flights.csv' where delay > 0 group by carrier order by mean_delay desc"
	mkdir -p build
	$(BIN)/tabular convert samples/flights.csv build/flights.parquet --verify
	$(BIN)/tabular schema build/flights.parquet

test: .venv/dev
	$(BIN)/pytest -q -n auto $(ARGS)

# Small inputs mostly run on unoptimised drafts of the kernels. Here, none does.
test-optimised: .venv/dev
	TABULAR_DRAFTS=0 $(BIN)/pytest -q -n auto $(ARGS)

# NVIDIA's assembler and CuPy check the GPU code. Neither needs a GPU.
test-nvidia: .venv/dev
	$(BIN)/pytest -q -n auto tests/nvidia/test_*.py $(ARGS)

# Needs a card, and installs nothing: it runs on PYTHON if that is given, or else on .venv if
# there is one. tests/devices/checkout declares "cuda" where the project is not installed.
GPU_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))
CHECKOUT := $(CURDIR):$(CURDIR)/io:$(CURDIR)/tests/devices/checkout
test-gpu: export PYTHONPATH := $(CHECKOUT)$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	$(GPU_PYTHON) -m tests.devices.require_gpu
	$(GPU_PYTHON) -m pytest -q tests/devices $(ARGS)
	$(GPU_PYTHON) -m tests.benchmarks cuda

# TensorFlow 2.16 needs a NumPy that pyarrow refuses, so it gets an environment of its own.
test-tensorflow: .venv/dev .venv-tensorflow/ready
	$(BIN)/pytest -q tests/tensorflow/test_*.py $(ARGS)

# The same tests, with each dependency at its lower bound in pyproject.toml.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -q -n auto $(ARGS)

# A wheel and a git URL, each installed for each of PYTHONS and used away from the checkout.
test-install: | $(BIN)/python
	$(BIN)/python tests/release/installing.py $(PYTHONS)

# Windows under Wine and Arm under qemu; for Apple Silicon the kernels are only compiled.
test-platforms: .venv/dev
	$(BIN)/python -m tests.platforms $(ARGS)

fuzz: .venv/dev
	TABULAR_DRAFTS=0 $(BIN)/python -m tests.fuzz $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/docs
	$(BIN)/mkdocs build --strict

# Records additions to the public names in tests/release/surface.txt.
surface: .venv/base
	$(BIN)/python -m tests.release.surface $(ARGS)

bench: .venv/bench $(if $(filter tfrecord write,$(or $(SUITE),write)),.venv-tensorflow/ready)
	$(BIN)/python -m tests.benchmarks $(SUITE) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e '.[dev]'
	touch $@

.venv/docs: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e '.[docs]'
	touch $@

.venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e '.[dev,bench]'
	touch $@

.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/python tests/release/oldest.py > .venv-oldest/bounds.txt
	.venv-oldest/bin/python $(PIP) --no-compile --constraint .venv-oldest/bounds.txt -e '.[dev]'
	touch $@

.venv-tensorflow/ready: tests/tensorflow/requirements.txt
	$(PYTHON) -m venv .venv-tensorflow
	.venv-tensorflow/bin/python $(PIP) -r $<
	touch $@
