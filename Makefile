PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint generate browser

# The demo's candidate is slower, so exit code 1, a regression, is success here.
demo: .venv/installed
	$(BIN)/fms-perf compare-images transformers==4.37.2 transformers==4.38.2 --name demo; test $$? = 1

test: lint browser
	$(BIN)/pytest tests/unit tests/integration
	tests/lab/run-tests

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The CRD, the chart's copies and the Benchmark reference, from the spec model.
generate: .venv/installed-dev
	$(BIN)/python -m fms_perf.controller.generate

# The report's tests need a browser. Where it cannot be installed they skip, except in CI.
browser:
	@if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
	  apt-get update -q && apt-get install -y -q --no-install-recommends chromium fonts-dejavu-core; fi

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[operator]' --group dev
	touch $@
