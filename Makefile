PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Side by side, since much of the tests' time is waiting. Each part's output comes whole when it ends.
TOGETHER := --jobs --keep-going --no-print-directory $(if $(filter output-sync,$(.FEATURES)),--output-sync=target)
# Each part of the cluster tests has a lab of its own. A cluster that is given has room for one part.
LABS ?= $(if $(FMS_PERF_TEST_KUBECONFIG),1,2)
CLUSTER := $(addprefix cluster-,$(shell seq $(LABS)))

.PHONY: demo check test lint unit integration $(CLUSTER) generate browser

# The demo's candidate is slower, so exit code 1, a regression, is success here.
demo: .venv/installed
	$(BIN)/fms-perf compare-images transformers==4.37.2 transformers==4.38.2 --name demo; test $$? = 1

# Needs no network once the environment is installed.
check:
	@$(MAKE) $(TOGETHER) lint unit

test:
	@$(MAKE) $(TOGETHER) lint unit integration $(CLUSTER)

unit: .venv/installed-dev
	$(BIN)/pytest -q tests/unit

integration: .venv/installed-dev browser
	$(BIN)/pytest -q --durations=10 tests/integration

# After the browser, since only one apt-get can run at a time.
$(CLUSTER): cluster-%: .venv/installed-dev browser
	tests/lab/run-tests -q --durations=10 --shard=$*/$(LABS)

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
