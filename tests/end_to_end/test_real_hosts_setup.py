"""Where the real hosts load Forge's hooks and rules, and whether the doctor agrees."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import configure, forge_process, rig, run_git, write

pytestmark = pytest.mark.slow

HOSTS = ["claude", "codex", "gemini"]
CEILING, TURNS = 1, 3


@pytest.fixture
def drive(repository):
    """Commits a ceiling, and runs a host in a folder."""
    configure(f"[budget]\nmax_tool_calls = {CEILING}")
    run_git("add", "forge.toml")
    run_git("commit", "-qm", "budget")

    def run(host, folder=repository, inside=".", **scenario):
        """The host trusts `folder`, and starts in `inside`, which is below it."""
        (folder / inside).mkdir(exist_ok=True)
        wrap = ["sh", "-c", f'cd {inside} && exec "$@"', "sh"]
        if "instead" in scenario:
            scenario["instead"] = [*wrap, *scenario["instead"]]
        scenario = {"turns": TURNS, "wrap": wrap, **scenario}
        return rig.drive(host, folder, Path.home(), **scenario)

    return run


@pytest.fixture
def worktree(drive, repository):
    run_git("worktree", "add", "-q", "../linked")
    return repository.parent / "linked"


def install(arguments, folder="."):
    assert forge_process(f"hooks install {arguments}", cwd=folder).code == 0


def assert_stopped(drive, host, is_stopped=True, **place):
    """The host is stopped or runs free as expected, and the doctor says the same."""
    doctor = drive(host, instead=["forge", "doctor"], **place)
    assert doctor.code == (0 if is_stopped else 2), doctor.out
    assert drive(host, **place).tools == (CEILING if is_stopped else TURNS)


@pytest.mark.parametrize("host", HOSTS)
def test_user_hooks_stop_a_host_in_a_subfolder(drive, host):
    install(f"{host} --scope user")
    assert_stopped(drive, host, inside="src")


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("scope", ["", "--scope user"])
def test_hooks_installed_in_a_linked_worktree_stop_a_host_there(drive, worktree, host, scope):
    install(f"{host} {scope}", worktree)
    assert_stopped(drive, host, folder=worktree)


@pytest.mark.parametrize(("host", "loads"), [("claude", True), ("codex", False), ("gemini", False)])
def test_only_claude_takes_uncommitted_hooks_into_a_worktree(drive, worktree, host, loads):
    install(host)
    assert_stopped(drive, host, loads, folder=worktree)


@pytest.mark.parametrize(
    ("host", "scope", "in_git", "loads"),
    [
        ("claude", "local", True, True),
        ("claude", "local", False, False),
        ("claude", "project", True, False),
        ("codex", "project", True, True),
        ("codex", "project", False, False),
        ("gemini", "project", True, False),
    ],
)
def test_the_doctor_knows_which_hooks_load_in_a_subfolder(drive, host, scope, in_git, loads):
    if not in_git:
        shutil.rmtree(".git")
    install(f"{host} --scope {scope}")
    assert_stopped(drive, host, loads, inside="src")


def test_claudes_local_hooks_miss_subfolders_in_a_worktree_of_a_bare_clone(drive, repository):
    run_git("clone", "-q", "--bare", ".", "../bare.git")
    run_git("-C", "../bare.git", "worktree", "add", "-q", "../linked", "main")
    install("claude", "../linked")
    assert_stopped(drive, "claude", False, folder=repository.parent / "linked", inside="src")


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_hooks_load_in_a_subfolder_when_the_git_folder_is_elsewhere(drive, host):
    run_git("init", "-q", "--separate-git-dir", "../elsewhere")
    install(host)
    assert_stopped(drive, host, inside="src")


def test_gemini_loads_hooks_from_settings_with_comments(drive):
    write(".gemini/settings.json", '{\n  /* Ours. */\n  "ui": {} // Keep this.\n}\n')
    install("gemini")
    assert_stopped(drive, "gemini")


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("git commit -m 'explain forge budget reset'; grep 'forge policy set' README.md", True),
        ("git add forge.toml; git restore --staged forge.toml; cat policies/*.toml", True),
        ("forge budget grant --usd 5", False),
        ("A=1 forge-budget budget close", False),
        ("echo > forge.toml", False),
    ],
)
def test_claudes_rules_alone_refuse_only_what_lifts_a_budget(drive, command, runs):
    install("claude")
    path = Path(".claude/settings.local.json")
    write(path, json.dumps({"permissions": json.loads(path.read_text())["permissions"]}))
    assert drive("claude", turns=1, suffix=f"; {command}").tools == runs


@pytest.mark.parametrize("command", ["grant", "close"])
def test_the_codex_rules_forbid_the_commands_for_people(drive, command):
    install("codex")
    rules = ["codex", "execpolicy", "check", "--rules", ".codex/rules/forge-budget.rules"]
    run = drive("codex", instead=[*rules, "forge", "budget", command])
    assert json.loads(run.out)["decision"] == "forbidden"
