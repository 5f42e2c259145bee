PYTHON ?= python3
RAWMED_DATA ?= ../shared/data
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint bench gpu check-install clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard csrc/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/rawmed demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	test -d bench/.peers || bash bench/peers/install.sh
	$(BIN)/python -m bench.cpu "$(RAWMED_DATA)"

# It uses the Python that is active, which must have a CUDA build of PyTorch. It needs no network.
gpu:
	$(PYTHON) setup.py --quiet egg_info build_ext --inplace
	$(PYTHON) -m pytest tests/gpu --confcutdir=tests/gpu
	$(PYTHON) -m bench.gpu

check-install:
	PYTHON=$(PYTHON) bash tests/check_install.sh

clean:
	rm -rf $(VENV) build dist *.egg-info rawmed/kernels/*.so
