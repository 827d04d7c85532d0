PYTHON ?= python3

.PHONY: demo test test-lowest docs clean

demo: .venv-demo/installed
	.venv-demo/bin/minigluon demo $(ARGS)

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/pytest -q -n auto $(ARGS)

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build --strict

# Give it the oldest Python too: make test-lowest PYTHON=python3.10
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest -q -n auto $(ARGS)

.venv-docs/installed: EXTRAS = [docs]
.venv-lowest/installed: EXTRAS = [dev]
.venv-lowest/installed: PINS = $(shell grep -Eo '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | sed 's/>=/==/')
.venv-test/installed: EXTRAS = [dev]
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)" $(PINS)
	touch $@

clean:
	rm -rf .venv-demo .venv-docs .venv-lowest .venv-test
