"""Each recipe of the manual, run as written, in a repository of its own."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import (
    REPOSITORY,
    commit_policy,
    events,
    forge,
    program,
    rig,
    run_git,
    write,
)
from tests.support.agents import append_rows, claude_row
from tests.support.manual import blocks, run_console

RECIPES = dict(
    re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", (REPOSITORY / "docs/recipes.md").read_text())
)


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("repository")]


def follow(title):
    for language, block in blocks(RECIPES[title]):
        if language == "toml":
            write("forge.toml", block.replace("shop", os.urandom(4).hex()))
        else:
            run_console(block)


def with_claude(command, **scenario):
    """Run a command where `claude` is the real one, and the model is a mock."""
    return rig.drive("claude", Path.cwd(), Path.home(), instead=command, **scenario)


def only_block(title):
    ((_, block),) = blocks(RECIPES[title])
    return block


def test_cap_my_day():
    row = claude_row("old", 1000, row={"cwd": "/somewhere/blog", "sessionId": "s"})
    append_rows(Path.home() / ".claude/projects/blog/s.jsonl", row)
    follow("Cap my day everywhere")
    assert "blog" in forge("budget report --global --by project").out
    assert forge("budget record --usd 100").code == 1


@pytest.mark.parametrize(
    "title",
    [
        "I was stopped, now what?",
        "Set defaults for a repository",
        "Raise one change",
        "Send the events to my logs",
    ],
)
def test_a_recipe_that_needs_only_a_shell(title):
    program("jq")
    follow(title)
    assert forge("budget check").code == 0


def test_an_overnight_run():
    run = with_claude(["bash", "-ec", only_block("An overnight run")], turns=2)
    assert (run.code, run.tools, "night-" in Path("night.html").read_text()) == (0, 2, True)
    assert sum(event["tokens"] for event in events("budget.record")) == run.tokens


def test_ci_stops_a_pull_request_that_raises_its_own_budget(repository, monkeypatch):
    commit_policy("[budget]\nmax_tool_calls = 2")
    run_git("switch", "-c", "greedy")
    write("forge.toml", "[budget]\nmax_tool_calls = 99")
    run_git("commit", "-am", "more")
    run_git("clone", "--depth", "1", repository.as_uri(), "../runner")
    monkeypatch.chdir("../runner")
    run_git("switch", "--detach")
    job = yaml.safe_load(only_block("CI on pull requests"))["jobs"]["agent"]
    summary = repository.parent / "summary.md"
    env = {
        "GITHUB_BASE_REF": "main",
        "GITHUB_HEAD_REF": "greedy",
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    env["FORGE_POLICY_REF"] = job["env"]["FORGE_POLICY_REF"].replace(
        "${{ github.base_ref }}", "main"
    )
    runs = [with_claude(["bash", "-ec", step["run"]], env=env) for step in job["steps"][2:]]
    assert [(run.code, run.tools) for run in runs] == [(0, 0), (1, 2), (0, 0)]
    assert all(word in summary.read_text() for word in ("greedy", "stopped", "raised"))


def test_a_team_on_postgresql(shared):
    follow("A team on PostgreSQL")
    assert {event["store"] for event in events()} == {"shared"}


def test_my_own_python_agent():
    run = with_claude([sys.executable, "-c", only_block("My own Python agent")])
    assert (run.code, "BUDGET EXCEEDED" in run.out) == (0, True)
    assert 0 < sum(event["usd_nanos"] for event in events("budget.record")) <= 50_000_000
