"""Runs each folder in data/cases/logs. Its case.json says what is hard, and what is right."""

import json
import os
import subprocess

import pytest

from tests.support import REPOSITORY, check, configure, forge
from tests.support.agents import CodexSession, append_rows

FOLDER = REPOSITORY / "tests/data/cases/logs"
CASES = {path.parent.name: json.loads(path.read_text()) for path in FOLDER.glob("*/case.json")}
ONLY_LOGS = ("claude", "codex")


def named(how):
    return sorted(name for name, case in CASES.items() if case["how"] == how)


def logs_of(name):
    return sorted((FOLDER / name).rglob("*.jsonl*"))


def assert_wanted(name, change="c"):
    want, fields = CASES[name]["want"], check("--json", change).json
    assert {measure: fields[measure] for measure in want} == want


@pytest.mark.parametrize("name", named("import"))
def test_an_import_is_right_and_a_second_adds_nothing(name):
    case = CASES[name]
    for _ in range(2):
        result = forge(
            f"budget import {case['host']} --change c --json", FOLDER / name / case["path"]
        )
        assert_wanted(name)
    assert result.json["imported"]["records"] == 0


@pytest.mark.parametrize("name", [n for n in named("import") if CASES[n]["host"] in ONLY_LOGS])
def test_files_may_be_imported_one_by_one_and_newest_first(name):
    for log in reversed(logs_of(name)):
        forge(f"budget import {CASES[name]['host']} --change c", log)
    assert_wanted(name)


@pytest.mark.parametrize(
    "name", ["codex-continued-rollout", "codex-interleaved-totals", "codex-spawn-replay"]
)
def test_hooks_that_read_one_row_at_a_time_agree(name):
    configure("[budget]\nmax_usd = 5")
    session = CodexSession()
    for log in logs_of(name):
        for row in log.read_text().splitlines(keepends=True):
            session.path = append_rows(session.path.with_name(log.name), row)
            session.hook("Stop")
    assert_wanted(name, "default")
    forge("budget import codex --change default", session.path.parent)
    assert_wanted(name, "default")


@pytest.mark.slow
@pytest.mark.parametrize("name", named("steps"))
def test_a_script_of_steps_finds_the_right_values(name):
    done = subprocess.run(
        ["sh", FOLDER / name / CASES[name]["path"]],
        env={**os.environ, "CASE": str(FOLDER / name)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
