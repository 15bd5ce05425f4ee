PYTHON ?= python3
VENV ?= .venv
TOOLS := .tools
FRESH := $(TOOLS)/fresh
PIP := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
USUAL_CASES := not ((real_hosts or fan_out) and no-worker) or unless_it_is_off

.PHONY: demo test test-quick coverage lint hosts test-hosts test-windows bench constraints

# Runs a budget to its ceiling in a scratch folder.
demo: $(VENV)/.installed
	@PATH="$(abspath $(VENV))/bin:$$PATH" sh docs/demo.sh

# With the worker off, this stops each real host once, and `test-hosts` runs all of their cases.
test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -q -n auto -k "$(USUAL_CASES)" $(ARGS)

test-quick: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -q -n auto -m "not slow" $(ARGS)

# Runs what `test` runs, and lists the lines of Forge that nothing reached.
coverage: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -q -n auto --cov -k "$(USUAL_CASES)" $(ARGS)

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

# Runs the portable tests under wine, and the real hosts' hooks through PowerShell.
test-windows: hosts $(VENV)/.installed-test
	tests/windows/run.sh $(VENV)/bin/python $(ARGS)

bench: $(VENV)/.installed-test $(TOOLS)/peers/.installed
	$(VENV)/bin/python -m benchmarks $(TOOLS)/peers $(ARGS)

# Pins the newest versions that pyproject.toml allows. `pip list` prints no address, only versions.
constraints:
	rm -rf $(FRESH)
	set -e; for extra in test lint; do \
		$(PYTHON) -m venv $(FRESH)/$$extra; \
		$(FRESH)/$$extra/bin/python -m pip install --quiet --no-compile ".[$$extra]"; \
		$(FRESH)/$$extra/bin/python -m pip list --format=freeze \
			--exclude forge-budget --exclude pip --exclude setuptools >> $(FRESH)/listed; \
	done
	{ grep '^#' constraints.txt; LC_ALL=C sort -fu $(FRESH)/listed; } > $(FRESH)/constraints.txt
	@if cut -d= -f1 $(FRESH)/constraints.txt | uniq -d | grep .; then \
		echo "The test and lint environments need different versions of these packages."; \
		echo "Give each a range in pyproject.toml that suits both, and run this again."; exit 1; \
	fi
	mv $(FRESH)/constraints.txt constraints.txt
	rm -rf $(FRESH)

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
