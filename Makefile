PYTHON ?= python3
VENV ?= .venv
TOOLS := .tools
PIP := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
QUICK_CASES := not ((real_hosts or fan_out) and no-worker) or unless_it_is_off

.PHONY: demo test lint hosts test-hosts bench

# Runs a budget to its ceiling in a scratch folder.
demo: $(VENV)/.installed
	@PATH="$(abspath $(VENV))/bin:$$PATH" sh docs/demo.sh

# With the worker off, this stops each real host once, and `test-hosts` runs all of their cases.
test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -q -n auto -k "$(QUICK_CASES)" $(ARGS)

lint: $(TOOLS)/lint/.installed
	$(TOOLS)/lint/bin/ruff check .
	$(TOOLS)/lint/bin/ruff format --check .
	$(TOOLS)/lint/bin/mypy
	$(TOOLS)/lint/bin/lint-imports

# The real agent hosts, for the tests in tests/end_to_end/. They go outside the checkout.
hosts:
	sh tests/support/rig/install-hosts.sh

test-hosts: hosts $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -q -n auto tests/end_to_end -k "real_hosts or fan_out" $(ARGS)

bench: $(VENV)/.installed-test $(TOOLS)/peers/.installed
	$(VENV)/bin/python -m benchmarks $(TOOLS)/peers $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python $(PIP) -e .
	@touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(VENV)/bin/python $(PIP) -e '.[test]'
	@touch $@

$(TOOLS)/lint/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TOOLS)/lint
	$(TOOLS)/lint/bin/python $(PIP) -e '.[lint]'
	@touch $@

$(TOOLS)/peers/.installed:
	$(PYTHON) -m venv $(TOOLS)/peers/venv
	$(TOOLS)/peers/venv/bin/python $(PIP) subagent-budget==0.1.0
	npm install --silent --no-package-lock --prefix $(TOOLS)/peers ccusage@20.0.24
	@touch $@
