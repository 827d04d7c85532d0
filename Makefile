PYTHON ?= python3
BIN = $(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-gpu test-lowest docs clean

demo: .venv-demo/installed
	.venv-demo/$(BIN)/minigluon demo $(ARGS)

test: .venv-test/installed
	.venv-test/$(BIN)/ruff check .
	.venv-test/$(BIN)/ruff format --check .
	.venv-test/$(BIN)/mypy
	.venv-test/$(BIN)/pytest -q -n auto $(ARGS)

# On a machine with a card. Where its Python has everything: make test-gpu GPU_PYTHON=python
GPU_PYTHON ?= .venv-gpu/$(BIN)/python
test-gpu: $(if $(filter .venv-gpu/%,$(GPU_PYTHON)),.venv-gpu/installed)
	$(GPU_PYTHON) -m pytest -q -n auto --maxprocesses 12 --every-target tests/backends/cuda
	PYTHONPATH=. $(GPU_PYTHON) benchmarks/gpu.py
	$(if $(SANITIZER),$(SANITIZER) --error-exitcode 1 $(GPU_PYTHON) -m pytest -q tests/backends/cuda/test_kernels.py)

docs: .venv-docs/installed
	.venv-docs/$(BIN)/mkdocs build --strict

# Give it the oldest Python too: make test-lowest PYTHON=python3.10
test-lowest: .venv-lowest/installed
	.venv-lowest/$(BIN)/pytest -q -n auto $(ARGS)

.venv-docs/installed: EXTRAS = [docs]
.venv-gpu/installed: EXTRAS = [dev,cuda]
.venv-gpu/installed: PINS = torch
.venv-lowest/installed: EXTRAS = [dev]
.venv-lowest/installed: PINS = $(shell grep -Eo '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | sed 's/>=/==/')
.venv-test/installed: EXTRAS = [dev]
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)" $(PINS)
	touch $@

clean:
	rm -rf .venv-demo .venv-docs .venv-gpu .venv-lowest .venv-test
