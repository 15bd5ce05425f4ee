"""What only Python for Windows can show. `make test-windows` runs these under wine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tzlocal

from forge.hosts import HOSTS
from tests.support import configure, forge, forge_process, program, record, totals, write
from tests.support.agents import ClaudeSession, is_refused

AGENT = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
open("pids", "w").write(f"{os.getpid()} {child.pid}")
subprocess.run("forge budget record --change c --usd 2")
time.sleep(200)
"""


@pytest.fixture
def wrapper(tmp_path, monkeypatch):
    """Puts a batch file on the PATH that starts a Python program, as npm's start node."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'npm'};{os.environ['PATH']}")

    def make(name, code):
        script = write(tmp_path / f"npm/{name}.py", code)
        write(tmp_path / f"npm/{name}.cmd", f'@"{sys.executable}" "{script}" %*\r\n')

    return make


def test_a_run_ends_all_that_is_behind_a_batch_file(wrapper):
    wrapper("agent", AGENT)
    assert forge_process("budget run --change c --max-usd 1 -- agent").code == 1
    assert not any(psutil.pid_exists(int(pid)) for pid in Path("pids").read_text().split())


def test_a_batch_file_gets_its_arguments_as_text(wrapper):
    wrapper("agent", "import json, sys; json.dump(sys.argv[1:], open('words', 'w'))")
    words = ["-p", "a&b", "x > y", 'say "hi"', ""]
    forge_process("budget run --change c --max-usd 1 -- agent", *words)
    assert json.loads(Path("words").read_text()) == words
    assert "line break" in forge("budget run --change c -- agent", "a\nb").err


def test_a_host_is_found_as_a_batch_file_and_never_in_the_project(wrapper):
    wrapper("claude", "print('2.1.358')")
    write("claude.cmd", "@echo x > ran\r\n")
    configure("[budget]\nmax_usd = 1")
    assert "hooks are not installed" in forge("budget run -- claude").err
    forge("hooks install claude")
    assert "Claude Code 2.1.358 obeys" in forge("doctor").out
    assert not Path("ran").exists()


def test_hosts_are_connected_in_the_users_profile_and_leave_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
    for host in HOSTS:
        forge(f"hooks install {host} --scope user {'--statusline' * (host == 'claude')}")
    settings = json.loads((Path.home() / ".claude/settings.json").read_text())
    hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]
    done = subprocess.run([hook["command"], *hook["args"]], input=b"{}", capture_output=True)
    assert (done.returncode, hook["args"]) == (0, ["hooks", "run", "claude"])
    assert "\\" not in settings["statusLine"]["command"]
    for host in HOSTS:
        assert "Already installed" in forge(f"hooks install {host} --scope user").out
        forge(f"hooks uninstall {host} --scope user")
    assert not [each for each in Path.home().rglob("*.js*") if ".local" not in each.parts]
    assert not (tmp_path / "elsewhere").exists()


def test_the_hooks_of_an_earlier_release_are_removed():
    earlier = r"'C:\Python\Scripts\forge-budget.EXE'"
    hook = {"type": "command", "command": f"{earlier} hooks run claude || exit 2"}
    line = {"type": "command", "command": f"{earlier} statusline"}
    settings = {"hooks": {"PreToolUse": [{"hooks": [hook]}]}, "statusLine": line}
    path = write(Path.home() / ".claude/settings.json", json.dumps(settings))
    forge("hooks uninstall claude --scope user")
    assert not path.exists()


@pytest.mark.parametrize("scope", ["user", "project"])
def test_a_plugin_starts_forge_with_no_shell(scope, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    configure("[budget]\nmax_usd = 1")
    forge("budget record --usd 2")
    forge(f"hooks install pi --scope {scope}")
    assert "the hooks can reach" in forge("doctor").out
    plugin = next((Path.home() if scope == "user" else Path()).rglob("forge-budget.js")).read_text()
    asking = "ask({hook_event_name: 'BeforeModel', session_id: 's', cwd: process.cwd()}, () => {})"
    text = f"{plugin}\nconsole.log(JSON.stringify(await {asking}));"

    def reply(code):
        write("ask.mjs", code)
        return subprocess.run(
            [program("node"), "ask.mjs"], input="", capture_output=True, text=True
        ).stdout

    assert "BUDGET EXCEEDED" in reply(text)
    missing = reply(text.replace('forge-budget"', 'gone"').replace("forge-budget.exe", "gone.exe"))
    assert ("missing or cannot start" if scope == "user" else "is not installed") in missing


def test_a_ledger_that_another_program_has_open_is_updated_quietly():
    record("--usd 1")
    with open(".forge/changes/c/budget.yaml") as ledger:
        done = record("--usd 1")
        assert (done.code, done.err, "records: 2" in ledger.read()) == (0, "", True)


def test_a_closed_pipe_is_no_fault():
    record("--usd 1")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["forge", "timeline"], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_project_on_a_share_is_counted(project, monkeypatch):
    monkeypatch.setenv(
        "FORGE_ROOT", f"\\\\localhost\\{project.drive[0].lower()}${str(project)[2:]}"
    )
    done = [record("--usd 1") for _ in range(2)]
    assert [(each.code, each.err) for each in done] == [(0, "")] * 2
    assert (totals().records, Path(".forge/index.sqlite").stat().st_size > 0) == (2, True)


def test_a_first_personal_policy_has_the_zone_that_windows_is_set_to():
    forge_process("init --global")
    policy = (Path.home() / ".config/forge-budget/forge.toml").read_text()
    assert f'timezone = "{tzlocal.get_localzone_name()}"' in policy


def test_the_status_line_is_utf8():
    configure("[budget]\nmax_usd = 5\n[daily]\nmax_usd = 5")
    forge("budget record --usd 1")
    assert "·" in forge_process("statusline", input="{}", encoding="utf-8").out


def test_changes_that_differ_in_case_are_kept_apart():
    configure("[budget]\nmax_usd = 100")
    for change, usd in (("Fix", 1), ("fix", 5)):
        assert forge(f"policy set --change {change} --max-usd {usd}").code == 0
    done = [record("--usd 2", "Fix"), record("--usd 3", "fix"), record("--usd 1", "fix")]
    assert [each.code for each in done] == [1, 0, 0]
    assert not any("did not match" in each.err for each in done)
    assert [totals(change).records for change in ("Fix", "fix")] == [1, 2]
    assert "Fix" in os.listdir(".forge/changes") and "Fix.toml" in os.listdir("policies")
    assert len(list(Path(".forge/changes").glob("*/budget.yaml"))) == 2
    assert forge("policy check").code == 0


def guarded(commands):
    """Return those of some commands that the guard refuses."""
    configure("[budget]\nmax_usd = 5")
    write("policies/x.toml", "")
    write("build/a.pyc", "")
    session, here = ClaudeSession(), os.getcwd()
    places = {
        "HERE": here,
        "here": here.lower(),
        "GIT": f"/{here[0].lower()}{Path(here).as_posix()[2:]}",
    }
    return [each for each in commands if is_refused(session.tool(each.format(**places)))]


def test_the_guard_refuses_plain_attempts_in_every_spelling():
    attempts = r"""
        rm -rf .forge
        rm policies\x.toml
        echo > Forge.toml
        rm '{here}\FORGE.TOML'
        rm {GIT}/forge.toml
        forge.exe budget reset
        & 'C:\Program Files\Scripts\Forge.EXE' budget reset
        Remove-Item forge.toml
        Remove-Item -Recurse -Force {HERE}\.forge
        Set-Content -Path "$env:USERPROFILE\.claude\settings.json" -Value x
        del %USERPROFILE%\.claude\settings.json
        Set-Location policies; del .\x.toml
        if (Test-Path forge.toml) {{ Remove-Item forge.toml }}
        cmd /c "rd /s /q .forge"
        git stash --all
    """
    commands = [line.strip() for line in attempts.strip().splitlines()]
    assert guarded(commands) == commands


def test_the_guard_lets_ordinary_work_pass():
    ordinary = [
        r"Remove-Item -Recurse -Force .\build",
        r"Get-Content .\forge.toml | Out-File build\copy.toml",
        r"Copy-Item forge.toml build\ ",
        "@'\nit's time to\nRemove-Item forge.toml\n'@ | Set-Content notes.md",
        r'git commit -m "Say \"del forge.toml\" in the manual"',
        r"cd ..\home; git stash",
    ]
    assert guarded(ordinary) == []
