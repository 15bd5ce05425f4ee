"""Hooks in PowerShell for Linux, alone and under the real hosts. `make test-windows` runs these."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from forge.core import system
from forge.hosts.install import commands, shells
from tests.support import configure, forge, program, rig, totals, write

FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "copilot": ".github/hooks/forge-budget.json",
}
QUIET = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "POWERSHELL_TELEMETRY_OPTOUT": "1"}
#: What Gemini adds to a hook's command on Windows.
GEMINIS_ENDING = "; if ($LASTEXITCODE -ne 0) { exit $LASTEXITCODE }"


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


@pytest.fixture(autouse=True)
def programs(project, tmp_path, monkeypatch):
    """A folder at the start of the PATH, which has PowerShell in it."""
    real = Path(program("pwsh")).resolve()
    settings = " ".join(f"{name}={value}" for name, value in QUIET.items())
    dotnet = next(filter(os.path.isdir, (each / "lib/dotnet" for each in real.parents)), "")
    script(tmp_path / "bin/pwsh", f'DOTNET_ROOT={dotnet} {settings} exec {real} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("FORGE_CHANGE", "main")
    return tmp_path / "bin"


def install_as_on_windows(monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.setattr(system, "IS_WINDOWS", True)
        patch.setattr(system, "_WINDOWS_ENDINGS", ("",))
        patch.setenv("USERPROFILE", os.environ["HOME"])
        assert forge(f"hooks install {line}").code == 0


def entries(settings):
    groups = [group for each in settings["hooks"].values() for group in each]
    return [entry for group in groups for entry in group.get("hooks", [group])]


def leave_only_powershell(path, **fields):
    """Take the part for sh out of each hook, so that nothing else can have stopped the host."""
    settings = json.loads(path.read_text())
    for entry in entries(settings):
        if "args" not in entry:
            entry |= {"command": shells.for_both(":", shells.parts(entry["command"])[1]), **fields}
    path.write_text(json.dumps(settings))


def at_prompt(host, path, shell):
    entry = entries(json.loads(path.read_text()))[0]
    words = [shutil.which(shell), *(["-NoProfile", "-Command"] if shell == "pwsh" else ["-c"])]
    event = "BeforeAgent" if host == "gemini" else "UserPromptSubmit"
    done = subprocess.run(
        [*words, entry.get("command") or entry["powershell"]],
        input=json.dumps({"hook_event_name": event, "session_id": "s", "prompt": "é"}),
        capture_output=True,
        text=True,
    )
    return done.returncode, json.loads(done.stdout or "{}")


@pytest.mark.parametrize("scope", ["project", "user"])
@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_real_host_stops_at_the_ceiling(drive, host, scope, programs, monkeypatch, tmp_path):
    install_as_on_windows(monkeypatch, f"{host} --scope {scope}")
    path = (Path.home() if scope == "user" else Path.cwd()) / FILES[host]
    leave_only_powershell(path, **({"shell": "powershell"} if host == "claude" else {}))
    wrap = []
    if host == "gemini":  # It starts the `bash` that is on the PATH.
        in_powershell = f"exec pwsh -NoProfile -NonInteractive -Command \"$2\"'{GEMINIS_ENDING}'"
        text = f'case $2 in *" hooks run "*) {in_powershell};; esac; exec /bin/bash "$@"'
        script(programs / "bash", text)
    if host == "codex":  # It starts the account's shell. The rig has mounts of its own.
        write(tmp_path / "passwd", f"root:x:0:0::{Path.home()}:{programs}/pwsh\n")
        mount = f'mount --bind {tmp_path}/passwd /etc/passwd && exec "$@"'
        wrap = ["sh", "-c", mount, "sh"]
    policy = "[budget]\nmax_tool_calls = 2"
    env = {"PATH": f"{programs}:{rig.path_with(host)}"}
    run = drive(host, policy, install=None, turns=4, wrap=wrap, env=env)
    assert run.tools == 2, run.err
    assert totals("main").tokens == run.tokens


@pytest.mark.parametrize("strict", ["", "--strict"])
@pytest.mark.parametrize("host", FILES)
def test_both_shells_give_the_same_reply(host, strict, programs, monkeypatch):
    configure("[budget]\nmax_usd = 1")
    forge(f"hooks install {host} --scope project {strict}")
    forge("budget record --usd 2")

    def reply():
        replies = [at_prompt(host, Path(FILES[host]), shell) for shell in ("pwsh", "sh")]
        assert replies[0][0] == replies[1][0]
        return replies

    assert all("BUDGET EXCEEDED" in str(each) for each in reply())
    monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")
    missing = reply()
    assert missing[0] == missing[1]
    assert ("missing or cannot start" if strict else "is not installed") in str(missing[0])
    script(programs / "forge-budget", "exit 1")
    broken = reply()
    assert broken[0] == broken[1] and "missing or cannot start" in str(broken[0])
    script(programs / "forge-budget", "exit 3")
    assert reply() == [(2, {})] * 2


def test_a_path_with_odd_characters_stays_text(monkeypatch, tmp_path):
    path = tmp_path / "O'Neil \u2019s $(touch ran) `files/forge-budget"
    script(path, f'exec {sys.executable} -m forge "$@"')
    monkeypatch.setattr(commands, "_own_script", lambda: str(path))
    configure("[budget]\nmax_usd = 1")
    forge("budget record --usd 2")
    install_as_on_windows(monkeypatch, "gemini --scope user")
    settings = Path.home() / FILES["gemini"]
    assert "BUDGET EXCEEDED" in str(at_prompt("gemini", settings, "pwsh"))
    forge("hooks uninstall gemini --scope user")
    assert not settings.exists() and not Path("ran").exists()


@pytest.mark.parametrize("scope", ["project", "user"])
def test_the_doctor_tries_the_hooks_in_powershell(scope, programs, monkeypatch):
    configure("[budget]\nmax_usd = 1")
    install_as_on_windows(monkeypatch, f"gemini --scope {scope}")
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    monkeypatch.setattr(system, "_WINDOWS_ENDINGS", ("",))
    monkeypatch.setenv("USERPROFILE", os.environ["HOME"])
    assert "the hooks can reach" in forge("doctor").out
    script(programs / "pwsh", "echo scripts are disabled >&2; exit 1")
    assert "pwsh: scripts are disabled" in forge("doctor").out
    path = (Path.home() if scope == "user" else Path.cwd()) / FILES["gemini"]
    settings = json.loads(path.read_text())
    for entry in entries(settings):
        entry["command"] = "forge-budget hooks run gemini || exit 2"
    path.write_text(json.dumps(settings))
    assert f"PowerShell cannot run the hooks in {path}" in forge("doctor").out
