# Every target does its own set-up in .venv. ARGS goes to the demo, pytest, the fuzzer, the benchmark or the sweep:
#   make bench ARGS="--suite science"
PYTHON ?= python3
# PyMC needs 3.12 or later. The variable lets pyenv find that version, if it manages one.
PYMC_PYTHON ?= PYENV_VERSION=3.12 python3.12
PYMC := .venv-pymc/bin/python
PLATFORMS := .venv-platforms/bin/python
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
INSTALL := $(PIP) --editable
# pip leaves an editable install without bytecode, and some machines never write it.
BYTECODE := $(BIN)/python -m compileall -q src
EXECUTOR := $(wildcard src/kroton/runtime/executor/*.[ch])

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: demo docs test test-quick test-pymc fuzz sanitize bench bench-pymc sweep test-gpu bench-gpu lint
.PHONY: gpu-report wheels test-windows test-arm test-pythons

demo: .venv/.installed
	$(BIN)/kroton demo $(ARGS)

# Idle BLAS threads spin, and would take the cores from the other test processes.
test: .venv/.installed .venv/.extra-test .venv/.clients
	$(BYTECODE)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 $(ARGS)

test-quick: .venv/.installed .venv/.extra-test
	$(BYTECODE)
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests/helpers $(BIN)/python -m pytest -p quick -q \
		-o console_output_style=classic $(ARGS)

test-pymc: .venv-pymc/.installed
	env -u PYTHONDONTWRITEBYTECODE OPENBLAS_NUM_THREADS=1 $(PYMC) -m pytest tests/pytensor_door \
		"tests/project/test_examples.py::test_a_quick_run[elections]" $(ARGS)

fuzz: .venv/.installed .venv/.extra-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/fuzz.py $(ARGS)

sanitize: .venv/.installed .venv/.extra-test
	$(BIN)/python tests/sanitize.py $(ARGS)

bench: .venv/.installed
	$(BYTECODE)
	benchmarks/setup-peers .peers peers theano
	$(BIN)/python benchmarks/run.py --peers-python "$(CURDIR)/.peers/peers-python" \
		--theano-python "$(CURDIR)/.peers/theano-python" $(ARGS)

bench-pymc: .venv-pymc/.installed
	$(PYMC) -m pip install --quiet --disable-pip-version-check jax
	env -u PYTHONDONTWRITEBYTECODE $(PYMC) benchmarks/pymc/run.py $(ARGS)

sweep: .venv/.installed
	$(BYTECODE)
	benchmarks/setup-peers .peers peers
	$(BIN)/python benchmarks/sweep/sweep.py --peers-python "$(CURDIR)/.peers/peers-python" $(ARGS)

# docs/install.md lists the programs that these need.
wheels: .venv-platforms/.installed
	$(PLATFORMS) platforms/wheels.py

test-windows test-arm: test-%: .venv-platforms/.installed
	$(PLATFORMS) platforms/check.py $* $(ARGS)

test-pythons: .venv-platforms/.installed
	$(PLATFORMS) platforms/check.py linux --libraries oldest $(ARGS)
	$(PLATFORMS) platforms/check.py linux --python 3.14 $(ARGS)

docs: .venv/.installed .venv/.extra-docs
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs build/manual
	@echo "The manual is at build/manual/index.html"

# These three use $(PYTHON) as it is, with CuPy (and for the benchmark PyTorch and JAX), and fetch nothing.
test-gpu bench-gpu gpu-report: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu bench-gpu gpu-report: export KROTON_CACHE_DIR ?= $(CURDIR)/build/kernels
test-gpu: src/kroton/_executor.abi3.so
	$(PYTHON) tests/on_gpu.py $(ARGS)

bench-gpu: src/kroton/_executor.abi3.so
	$(PYTHON) benchmarks/gpu.py $(ARGS)

# It builds the executor itself, so that a failure there is in the report too.
gpu-report:
	$(PYTHON) benchmarks/gpu_report.py $(ARGS)

src/kroton/_executor.abi3.so: setup.py $(EXECUTOR)
	$(PYTHON) setup.py --quiet build_ext --inplace --force

lint: .venv/.installed .venv/.extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py $(EXECUTOR) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv-pymc/.installed: pyproject.toml setup.py $(EXECUTOR)
	$(PYMC_PYTHON) -m venv .venv-pymc
	$(PYMC) -m pip install --quiet --disable-pip-version-check --no-compile \
		--editable ".[pymc]" matplotlib pytest statsmodels
	@touch $@

.venv/.clients: pyproject.toml | $(BIN)/pip
	$(PIP) "pip>=25.1"
	$(PIP) --group clients
	$(PIP) --no-deps pymc3==3.8
	@touch $@

.venv-platforms/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-platforms
	$(PLATFORMS) -m pip install --quiet --disable-pip-version-check "pip>=25.1"
	$(PLATFORMS) -m pip install --quiet --disable-pip-version-check --group platforms
	@touch $@

.venv/.extra-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@
