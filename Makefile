PYTHON ?= python3

.PHONY: demo test docs clean

demo: .venv-demo/installed
	.venv-demo/bin/minigluon demo $(ARGS)

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/pytest -q -n auto $(ARGS)

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build --strict

.venv-docs/installed: EXTRAS = [docs]
.venv-test/installed: EXTRAS = [dev]
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@

clean:
	rm -rf .venv-demo .venv-docs .venv-test
