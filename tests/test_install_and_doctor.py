import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from forge.hosts import HOSTS
from tests.support import configure, forge, record, run_git, snapshot, write

FILES = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
THEIRS = {
    "theme": "dünkel",
    "hooks": {"SessionEnd": [{"matcher": "x", "hooks": [{"type": "command", "command": "lint"}]}]},
    "permissions": {"deny": ["Read(.env)"]},
}


def commands(path):
    hooks = json.loads(Path(path).read_text())["hooks"]
    return [entry["command"] for groups in hooks.values() for g in groups for entry in g["hooks"]]


def problems():
    result = forge("doctor --json")
    found = [finding for finding in result.json if finding["level"] != "ok"]
    assert all(finding["fix"] for finding in found)
    return result.code, "\n".join(f"{f['level']}: {f['text']} -> {f['fix']}" for f in found)


@pytest.fixture
def claude_version(tmp_path, monkeypatch):
    """Makes the only host on the PATH a `claude` that just tells its version."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.path.dirname(sys.executable)}")
    return lambda version: write(tmp_path / "bin/claude", f"#!/bin/sh\necho {version}").chmod(0o755)


@pytest.mark.parametrize("host", HOSTS)
def test_install_merges_is_idempotent_and_is_undone_exactly(host):
    original = json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"
    path = write(FILES[host], original)
    path.chmod(0o600)
    assert forge(f"hooks install {host}").code == 0
    installed = path.read_text()
    assert "lint" in commands(path)
    assert "Already installed" in forge(f"hooks install {host}").out
    assert (path.read_text(), path.stat().st_mode & 0o777) == (installed, 0o600)
    assert forge(f"hooks uninstall {host}").code == 0
    assert [*snapshot(path.parent)] == [path]
    assert path.read_text() == original


def test_switching_to_strict_replaces_the_hooks():
    forge("hooks install codex")
    lenient = commands(FILES["codex"])
    assert "/hooks" in forge("hooks install codex --strict").out
    strict = commands(FILES["codex"])
    assert len(strict) == len(lenient)
    assert all(command.startswith("forge-budget hooks run codex") for command in strict)
    assert "stay strict" in forge("hooks install codex").err
    assert commands(FILES["codex"]) == strict


@pytest.mark.parametrize(
    "theirs",
    [
        "FORGE_MAX_USD=2 forge hooks run claude",
        "lint && forge-budget hooks run claude",
        "uv run forge hooks run claude",
    ],
)
def test_a_users_own_command_that_calls_forge_is_kept(theirs):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": theirs}]}]}
    path = write(FILES["claude"], json.dumps({"hooks": hooks}))
    for action in ("install", "uninstall"):
        assert "your own command calls Forge at PreToolUse" in forge(f"hooks {action} claude").err
        assert json.loads(path.read_text())["hooks"]["PreToolUse"] == hooks["PreToolUse"]
    assert commands(path) == [theirs]


def test_a_second_gemini_scope_is_warned_of():
    assert "twice" not in forge("hooks install gemini --scope user").err
    assert "uninstall gemini --scope user" in forge("hooks install gemini").err


def test_personal_hooks_stay_out_of_git_and_need_no_path(repository):
    forge("hooks install claude")
    assert run_git("status", "--porcelain") == ""
    assert (
        "Edit(/forge.toml)" in json.loads(Path(FILES["claude"]).read_text())["permissions"]["deny"]
    )
    done = subprocess.run(
        commands(FILES["claude"])[0], shell=True, input=b"{}", env={"PATH": "/bin"}
    )
    assert done.returncode == 0


@pytest.mark.parametrize("host", HOSTS)
def test_committed_hooks_warn_a_teammate_without_forge(host):
    forge(f"hooks install {host} --scope project")
    command = commands(FILES[host].replace(".local", ""))[0]
    done = subprocess.run(command, shell=True, capture_output=True, env={"PATH": "/bin"})
    assert done.returncode == 0
    assert "not enforced" in json.loads(done.stdout)["systemMessage"]


@pytest.mark.parametrize("host", HOSTS)
def test_a_dry_run_and_the_user_scope_leave_the_project_alone(host):
    assert f"hooks run {host}" in forge(f"hooks install {host} --dry-run").out
    forge(f"hooks install {host} --scope user")
    assert os.listdir() == []
    assert commands(Path.home() / FILES[host].replace(".local", ""))
    assert "--scope user" in forge(f"hooks uninstall {host}").err


@pytest.mark.parametrize(
    "content", ["{ // comment\n}", "[]", '{"hooks": []}', '{"hooks": {"Stop": 1}}']
)
def test_settings_that_cannot_be_merged_are_left_alone(content):
    path = write(FILES["claude"], content)
    result = forge("hooks install claude")
    assert (result.code, path.read_text()) == (2, content)
    assert path.name in result.err


def test_a_scope_that_the_host_lacks_is_refused():
    assert "--scope project or user" in forge("hooks install codex --scope local").err


def test_the_doctor_leads_from_an_empty_folder_to_enforcement(claude_version):
    claude_version("2.1.358")
    code, found = problems()
    assert (code, os.listdir()) == (2, [])
    assert "forge init" in found
    assert "forge hooks install claude" in found
    forge("init")
    forge("hooks install claude")
    assert problems() == (0, "")


@pytest.mark.parametrize(
    ("harm", "code", "finding"),
    [
        (lambda: write("policies/x.toml", "[budget]\nmax_uds = 1"), 2, "policies/x.toml"),
        (lambda: write(".forge/lock/x", ""), 3, "lock"),
        (lambda: write(".claude/settings.json", '{"disableAllHooks": true}'), 2, "disableAllHooks"),
        (lambda: edit_settings("/bin/forge-budget", "/moved/forge-budget"), 2, "cannot be found"),
        (lambda: use_program("#!/moved/python"), 2, "does not start"),
        (lambda: narrow_hook("PreToolUse"), 2, "has a matcher"),
        (lambda: write(".gemini/settings.json", "{ // a comment"), 0, "repair that file"),
        (lambda: edit_settings("{", "{,"), 2, "repair that file"),
        (lambda: edit_settings("PostToolBatch", "Other"), 2, "no hook for PostToolBatch"),
        (
            lambda: [forge(f"hooks install gemini --scope {s}") for s in ("user", "project")],
            2,
            "twice",
        ),
        (lambda: record("--model acme-1 --input-tokens 5"), 0, '[prices."acme-1"]'),
        (lambda: record("--usd 30", "default"), 0, "agents are stopped now"),
        (lambda: configure('[settings]\non_error = "allow"'), 0, "on_error"),
    ],
)
def test_the_doctor_finds_each_fault_with_its_fix(claude_version, harm, code, finding):
    claude_version("2.1.358")
    forge("init")
    forge("hooks install claude")
    harm()
    assert problems()[0] == code
    assert finding in problems()[1]


@pytest.mark.parametrize(("version", "level"), [("2.1.50", "failure"), ("2.1.220", "warning")])
def test_the_doctor_knows_which_versions_can_stop(claude_version, version, level):
    claude_version(version)
    forge("init")
    forge("hooks install claude")
    assert problems()[1].startswith(f"{level}: Claude Code {version}")


def edit_settings(old, new):
    write(FILES["claude"], Path(FILES["claude"]).read_text().replace(old, new))


def narrow_hook(event):
    settings = json.loads(Path(FILES["claude"]).read_text())
    settings["hooks"][event][0]["matcher"] = "Bash"
    write(FILES["claude"], json.dumps(settings))


def use_program(script):
    program = write(Path.home() / "forge-budget", script)
    program.chmod(0o755)
    edit_settings(commands(FILES["claude"])[0].split()[0], str(program))


def test_install_widens_a_narrowed_hook(claude_version):
    claude_version("2.1.358")
    forge("init")
    forge("hooks install claude")
    narrow_hook("PreToolUse")
    forge("hooks install claude")
    assert problems() == (0, "")
