PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP := .venv/bin/python -m pip

.PHONY: setup repro test test-gpu lint bench lock docs
.DELETE_ON_ERROR:

setup: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	$(PIP) install --quiet --no-deps --requirement requirements.lock
	$(PIP) install --quiet --no-deps --editable .
	if nvidia-smi --list-gpus >/dev/null 2>&1; then \
		$(PIP) install --quiet --constraint requirements.lock --editable '.[tensorrt]'; fi
	.venv/bin/python -m detlab.data.mongodb
	touch $@

repro: setup
	.venv/bin/dvc repro

test: setup
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-gpu: setup
	.venv/bin/detlab selftest --full --device cuda
	.venv/bin/pytest -m gpu

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# `make bench ONLY="train data"` runs some of them.
bench: setup
	.venv/bin/python -m benchmarks $(ONLY)

# Needs uv. Keeps the versions that are already locked, where it can.
lock:
	uv pip compile pyproject.toml --extra dev --extra ray --extra s3 --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

docs: setup
	.venv/bin/python -m detlab.study.reference > docs/study.md
