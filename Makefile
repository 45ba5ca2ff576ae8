PYTHON ?= python3
DEVICE ?= cuda
LOWEST ?= build/lowest
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install test test-lowest lint demo bench bench-samplers bench-adding bench-memory bench-audit soak check-cuda

install: .venv/.installed

# pip would compile on one core. compileall fails on the few files of torch for newer Pythons.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --no-compile --editable ".[dev]"
	$(BIN)/python -m compileall -qq -j 0 .venv/lib rollstore || true
	touch $@

.venv/.bench: .venv/.installed
	$(PIP) --editable ".[bench]"
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Newer releases of these fail beside the lowest Prefect or PyArrow.
CONTEMPORARIES := fastapi==0.139.0 sqlalchemy==2.0.46 minari==0.5.4

# Every lower bound in pyproject.toml becomes a pin. pip takes too long to resolve those.
$(LOWEST)/.installed: pyproject.toml Makefile
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	sed -n '/^dependencies/,/^lightning/p' pyproject.toml | grep -o '[a-z0-9-]*>=[0-9.]*' \
		| sed 's/>=/==/' > $(LOWEST)/pins.txt
	printf '%s\n' $(CONTEMPORARIES) >> $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/pins.txt \
		--compile-bytecode --editable ".[dev]"
	touch $@

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile

demo: install
	rm -rf build/demo
	$(BIN)/python examples/make_logs.py build/demo/logs
	$(BIN)/rollstore ingest build/demo/logs --into build/demo/cartpole
	$(BIN)/rollstore info build/demo/cartpole
	ROLLSTORE_CACHE=build/demo/cache $(BIN)/python examples/train_bc.py build/demo/cartpole
	$(BIN)/rollstore report build/demo/cartpole --out build/demo/report.html

bench: .venv/.bench
	$(BIN)/python benchmarks/speed.py --chart build/bench/speed.png

bench-samplers: install
	$(BIN)/python benchmarks/sampler_scale.py

bench-adding: install
	$(BIN)/python benchmarks/adding.py

bench-memory: install
	$(BIN)/python benchmarks/ingest_memory.py

bench-audit: install
	$(BIN)/python benchmarks/audit_faults.py

soak: install
	$(BIN)/python benchmarks/soak.py

# It installs nothing, so that it runs where there is no network.
check-cuda: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
check-cuda: RUN := $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON))
check-cuda:
	$(RUN) -m pytest -q tests/loaders/test_cuda.py
	$(RUN) benchmarks/cuda_speed.py --device $(DEVICE)
