name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"] # The oldest that Forge supports, and the newest release.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      # The tests make namespaces and act as a second user, so they run as root.
      - run: sudo env "PATH=$PATH" .ci/run

  portable:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: python -m pip install -c constraints.txt '.[postgres]' jsonschema pytest pytest-timeout
      - run: python -m pytest -q @tests/windows/portable.txt
      - if: runner.os == 'Windows'
        run: python -m pytest -q tests/windows/test_windows.py
