PYTHON ?= python$(file < .python-version)
# `make setup DETLAB_CUDA=12` (or 13, or none) overrides what the driver suggests.
DETLAB_CUDA ?= auto
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP := .venv/bin/python -m pip

.PHONY: setup repro test test-gpu lint extras bench lock docs
.DELETE_ON_ERROR:

setup: .venv/.installed

# A choice on the command line is acted on even where everything is installed.
ifeq ($(origin DETLAB_CUDA),command line)
.PHONY: .venv/.installed
endif

.venv/.installed: requirements.lock pyproject.toml
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -P src/detlab/project/install.py --lock requirements.lock --cuda $(DETLAB_CUDA)
	$(PIP) install --quiet --no-deps --editable .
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

# Resolves every extra, and each CUDA's ONNX Runtime, against the lock file. It installs nothing.
extras: setup
	.venv/bin/python .ci/resolve_extras.py

# `make bench ONLY="train data"` runs some of them.
bench: setup
	.venv/bin/python -m benchmarks $(ONLY)

# Needs uv, which `make setup` installs. Keeps the versions that are already locked, where it can.
lock:
	uv pip compile pyproject.toml --extra dev --extra ray --extra s3 --universal --python-version $(file < .python-version) \
		--no-header --no-annotate --quiet --output-file requirements.lock

docs: setup
	.venv/bin/python -m detlab.study.reference > docs/study.md
