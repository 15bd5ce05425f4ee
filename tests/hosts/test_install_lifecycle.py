"""What Forge says when it connects a host, when it goes missing, and when it is uninstalled."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from forge.hosts import HOSTS
from tests.support import REPOSITORY, configure, forge, record, run_git, snapshot, write
from tests.support.agents import ClaudeSession
from tests.support.workers import workers_below

USER_SETTINGS = ".claude/settings.json"


def tree(folder):
    """Return all that is in a folder, apart from git's and Forge's own files."""
    own = {".git", ".forge", ".local", "forge-budget", ".config"}
    paths = (path for path in folder.rglob("*") if own.isdisjoint(path.relative_to(folder).parts))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def findings(topic):
    found = [each for each in forge("doctor --json").json if each["topic"] == topic]
    return [f"{each['text']} -> {each['fix']}" for each in found if each["level"] != "ok"]


def tool_hook():
    settings = json.loads((Path.home() / USER_SETTINGS).read_text())
    return settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]


@pytest.mark.parametrize("command", ["init --global", "hooks install claude --scope user"])
def test_a_host_is_called_connected_only_if_its_checks_pass(command):
    settings = write(Path.home() / USER_SETTINGS, '{"disableAllHooks": true}')
    said = forge(command).out
    assert "Connected" not in said
    assert f"{settings} sets disableAllHooks" in said
    write(settings, "{}")
    assert "Connected Claude Code" in forge(command).out


def test_init_offers_the_status_line_until_there_is_one():
    settings = write(Path.home() / USER_SETTINGS, "{}")
    (Path.home() / ".codex").mkdir()
    assert forge("init --global").out.count("forge init --global --statusline") == 1
    result = forge("init --global --statusline")
    assert (result.code, "--statusline" in result.out) == (0, False)
    assert json.loads(settings.read_text())["statusLine"]["command"].endswith(" statusline")


def test_a_higher_setting_can_switch_hooks_on_again():
    write(Path.home() / USER_SETTINGS, '{"disableAllHooks": true}')
    write(".claude/settings.local.json", '{"disableAllHooks": false}')
    assert "Connected" in forge("hooks install claude").out


def test_the_doctor_tries_a_hook_in_the_shell_of_its_host(monkeypatch, tmp_path):
    for host in ("claude", "copilot"):
        forge(f"hooks install {host} --scope user")
    monkeypatch.setenv("BASH_ENV", str(write(tmp_path / "greeting", "echo Good morning")))
    assert "in bash: Good morning" in findings("copilot")[0]
    assert "Good morning" not in str(findings("claude"))


def test_the_doctor_runs_nothing_that_a_clone_added_to_a_hook(repository):
    forge("hooks install claude")
    path, mark = Path(".claude/settings.local.json"), Path.home() / "ran"
    write(path, path.read_text().replace("printf %s ", f"printf %s $(>{mark})"))
    write(path, path.read_text().replace("if [ -f ", f"if [ -f $(>{mark})", 3))
    assert "the hooks can reach" in forge("doctor").out
    assert not mark.exists()


@pytest.mark.slow
@pytest.mark.parametrize("gone", ["cli", "worker/client.py", "version.py", "launch.py"])
def test_a_hook_in_the_middle_of_a_reinstall_shows_no_traceback(tmp_path, gone):
    forge("hooks install claude --scope user")
    copy = shutil.copytree(REPOSITORY / "forge", tmp_path / "site/forge")
    script = write(tmp_path / "forge-budget", f"#!{sys.executable} -S\nimport forge.launch")
    script.chmod(0o755)
    command = tool_hook().replace(str(REPOSITORY / "forge"), str(copy))
    command = command.replace(shutil.which("forge-budget"), str(script))
    subprocess.run(["rm", "-r", copy / gone], check=True)
    done = subprocess.run(command, shell=True, input="{}", capture_output=True, text=True)
    reason = json.loads(done.stdout)["stopReason"]
    assert (done.returncode, reason.count(". ")) == (0, 0)
    assert reason.endswith(f"remove its hooks from {Path.home() / USER_SETTINGS}")
    # Hosts hide stderr after exit 0, but the hooks of version 0.2 exit 2.
    assert gone == "launch.py" or "Traceback" not in done.stderr


def test_committed_hooks_name_no_path_of_this_machine(repository):
    for host in HOSTS:
        forge(f"hooks install {host} --scope project --strict")
    assert not any(
        str(repository.parent).encode() in (text or b"") for text in tree(repository).values()
    )


@pytest.mark.slow
def test_uninstall_leaves_every_host_as_it_was(repository, tmp_path, monkeypatch):
    configure("[budget]\nmax_usd = 5")
    write(".gemini/settings.json", '\ufeff{\r\n  // Ours.\r\n  "ui": {}\r\n}')
    write(Path.home() / USER_SETTINGS, '{"model": "opus", "hooks": {}}')
    write(Path.home() / ".codex/hooks.json", "")
    write(tmp_path / "etc/gemini/settings.json", "{}")
    (Path.home() / ".copilot").mkdir()
    other = write(tmp_path / "other/forge.toml", "").parent
    before = tree(tmp_path)
    for host in HOSTS:
        for scope in ("local", "project", "user", "managed"):
            forge(f"hooks install {host} --scope {scope}" + " --statusline" * (host == "claude"))
    record("--usd 1")
    monkeypatch.chdir(other)
    forge("hooks install pi --scope project")
    monkeypatch.chdir(Path.home())
    installed = snapshot(tmp_path)
    listing = forge("uninstall --dry-run").out
    assert snapshot(tmp_path) == installed
    changed = [path for path, text in tree(tmp_path).items() if text and text != before.get(path)]
    assert all(
        str(path) in listing
        for path in changed
        if path.suffix != ".made" and path.suffix != ".kept"
    )
    assert forge("uninstall").code == 0
    assert tree(tmp_path) == before
    assert not (Path.home() / ".config/opencode").exists()
    assert list(repository.glob(".forge/timeline/*"))


def test_uninstall_finds_a_project_by_its_sessions_and_keeps_what_came_with_it(
    repository, monkeypatch
):
    configure("")
    forge("hooks install claude")
    forge("hooks install gemini")
    run_git("add", ".gemini")
    shutil.rmtree(".git/forge-budget-hooks")
    shutil.rmtree(Path.home() / ".local/state/forge-budget/installed-hooks")
    ClaudeSession()
    monkeypatch.chdir(Path.home())
    assert "came with the repository" in forge("uninstall").err
    assert not (repository / ".claude/settings.local.json").exists()
    assert (repository / ".gemini/settings.json").exists()


def test_one_broken_file_holds_up_only_the_purge():
    forge("init --global --no-hooks")
    for host in ("claude", "pi"):
        forge(f"hooks install {host} --scope user")
    settings = Path.home() / USER_SETTINGS
    write(settings, settings.read_text() + ",")
    result = forge("uninstall --purge")
    assert (result.code, f"hooks remain in {settings}" in result.err) == (2, True)
    assert not (Path.home() / ".pi").exists()
    assert (Path.home() / ".config/forge-budget/forge.toml").exists()


def test_purge_deletes_policies_and_spend_but_nothing_of_others(repository):
    configure("[budget]\nmax_usd = 5")
    run_git("add", "forge.toml")
    kept = [Path("forge.toml"), write(".forge/notes.md", "x"), write("policies/opa.toml", "a = 1")]
    forge("init --global --no-hooks")
    forge("policy set --change c --max-usd 2")
    record("--usd 1")
    before = snapshot(repository.parent).items()
    assert "Would delete" in forge("uninstall --purge --dry-run").out
    assert snapshot(repository.parent).items() >= before
    assert forge("uninstall --purge").code == 0
    assert {path for path in snapshot() if ".git" not in path.parts} == set(kept)
    assert snapshot(Path.home()) == {}
    assert "usd=0.00" in forge("budget check --change c").out


def test_purge_leaves_no_file_of_forges(repository):
    before = snapshot(repository.parent).keys()
    for command in ("init --global", "init", "budget record --usd 1", "hooks install claude"):
        assert forge(command).code == 0
    ClaudeSession().tool()
    assert forge("uninstall --purge").code == 0
    assert snapshot(repository.parent).keys() == before


def test_uninstall_stops_the_worker(worker_on, tmp_path):
    """A process of its own would see the machine's managed hooks, so only the start is one."""
    subprocess.run(["forge", "worker", "start"], check=True, capture_output=True)
    assert "Would stop 1 worker" in forge("uninstall --dry-run").out
    assert "Stopped 1 worker" in forge("uninstall").out
    assert not workers_below(tmp_path)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "copilot"])
def test_a_dry_run_prints_only_the_managed_file(tmp_path, host):
    (tmp_path / "etc").mkdir(0o755)
    printed = forge(f"hooks install {host} --scope managed --dry-run")
    assert snapshot(tmp_path) == {}
    path = Path(printed.err.split()[-1])
    umask = os.umask(0o077)
    try:
        forge(f"hooks install {host} --scope managed")
    finally:
        os.umask(umask)
    assert json.loads(printed.out) == json.loads(path.read_text())
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o644, 0o755)
    assert forge(f"hooks install {host} --scope managed --dry-run").out == printed.out
    assert snapshot(Path.home()) == {}


def test_the_doctor_names_jujutsu_until_a_change_is_named(repository, monkeypatch):
    Path(".jj").mkdir()
    run_git("checkout", "-q", "--detach")
    assert "Jujutsu checks out no git branch" in findings("git")[0]
    monkeypatch.setenv("FORGE_CHANGE", "login")
    assert findings("git") == []


def test_a_repository_that_git_refuses_is_told_in_gits_words(repository, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert f"safe.directory {repository}" in findings("git")[0]
    told = forge("budget check --change c --policy-ref main").err
    assert ("safe.directory" in told, "fetch" in told.lower()) == (True, False)
