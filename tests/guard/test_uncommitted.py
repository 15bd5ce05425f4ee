"""The guard refuses a tidying of the work tree just when git would really remove Forge's hooks."""

import subprocess
from pathlib import Path

import pytest

from tests.support import configure, forge, run_git, write
from tests.support.agents import ClaudeSession, is_refused

HOOKS = Path(".gemini/settings.json")
TIDYINGS = [
    "git clean -fd",
    "git clean -f",
    "git clean -f .gemini",
    "git clean -fd src",
    "git clean -fd -e .gemini",
    "git clean -nd",
    "cd src && git clean -fd",
    "git stash -u",
    "cd src && git stash push --include-untracked -m tidy",
    "git stash -u -- src",
    "git stash",
    "git stash list",
    "git reset --hard",
    "git checkout .",
    "git restore src",
]


def refuses(command):
    session = ClaudeSession()
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "t"}
    return is_refused(session.hook("PreToolUse", **call))


def commit(*paths):
    run_git("add", *paths)
    run_git("commit", "-qm", "more")


@pytest.mark.slow
@pytest.mark.parametrize(
    "state", ["new", "beside a tracked file", "merged", "committed", "ignored"]
)
def test_the_guard_agrees_with_git(repository, state):
    configure("")
    write("src/app.py", "")
    if state in ("beside a tracked file", "merged"):
        write(HOOKS if state == "merged" else ".gemini/notes.json", "{}")
    write(".gitignore", ".gemini" if state == "ignored" else "")
    commit(".")
    run_git("config", "user.name", "Test")
    run_git("config", "user.email", "test@example.com")
    forge("hooks install gemini")
    if state == "committed":
        commit(HOOKS)
    hooks = HOOKS.read_text()
    for command in TIDYINGS:
        write(HOOKS, hooks)
        was_refused = refuses(command)
        subprocess.run(command, shell=True, check=True, capture_output=True)
        assert was_refused == (not HOOKS.exists() or HOOKS.read_text() != hooks), command


def test_a_new_policy_is_kept_but_settings_without_hooks_may_go(repository):
    configure("")
    write(HOOKS, "{}")
    assert refuses("git clean -fd")
    commit("forge.toml")
    forge("hooks install claude")
    assert not refuses("git clean -fd; git stash -u")


@pytest.mark.parametrize(
    ("command", "is_for_people"),
    [
        ("forge uninstall", True),
        ("uvx forge-budget uninstall --purge", True),
        ("forge uninstall --purge --dry-run", False),
        ("forge uninstall --help", False),
        ("npm uninstall forge", False),
    ],
)
def test_only_a_person_uninstalls(command, is_for_people):
    configure("")
    assert refuses(command) == is_for_people


def test_an_agent_that_is_root_may_not_remove_managed_hooks(tmp_path):
    configure("")
    forge("hooks install claude --scope managed")
    assert refuses(f"sudo rm -r {tmp_path}/etc/claude")
