"""What hooks need on other systems, as far as it shows without PowerShell or wine."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import configure, forge, write
from tests.support.agents import ClaudeSession

SETTINGS = Path(".claude/settings.json")


def prompt_hook(settings):
    return settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]


def test_committed_hooks_find_forge_under_a_short_path(monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    configure("[budget]\nmax_usd = 1")
    forge("budget record --usd 2")
    forge("hooks install claude --scope project")
    (Path.home() / ".local/bin").mkdir(parents=True)
    (Path.home() / ".local/bin/forge-budget").symlink_to(shutil.which("forge-budget"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    command = prompt_hook(json.loads(SETTINGS.read_text()))["command"]
    payload = '{"hook_event_name": "UserPromptSubmit", "session_id": "s"}'
    reply = subprocess.check_output(command, shell=True, input=payload, text=True)
    assert "BUDGET EXCEEDED" in json.loads(reply)["stopReason"]
    assert "the hooks can reach forge-budget" in forge("doctor").out


def test_a_hook_whose_powershell_was_added_to_is_left_alone():
    forge("hooks install claude --scope project")
    settings = json.loads(SETTINGS.read_text())
    hook = prompt_hook(settings)
    hook["command"] = hook["command"].replace("try {", "Write-Log; try {")
    write(SETTINGS, json.dumps(settings))
    forge("hooks uninstall claude --scope project")
    assert json.loads(SETTINGS.read_text()) == {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}


@pytest.mark.parametrize("event", ["UserPromptSubmit", "BeforeModel", "PreToolUse"])
def test_only_a_hook_that_writes_loads_structlog_and_without_asyncio(event):
    configure("[budget]\nmax_usd = 5")
    session = ClaudeSession()
    payload = session.payload(event, tool_name="Read", tool_use_id="t", model="claude-sonnet-4-5")
    command = [sys.executable, "-X", "importtime", "-m", "forge", "hooks", "run", "claude"]
    done = subprocess.run(command, input=payload, capture_output=True, text=True, check=True)
    assert "could not" not in done.stdout
    assert (" structlog\n" in done.stderr) == (event == "PreToolUse")
    # The first look-up of a price loads the catalog, which needs asyncio.
    assert ("asyncio.events" in done.stderr) == (event == "BeforeModel")


def test_a_program_can_still_use_what_structlog_was_kept_from_loading():
    program = (
        "import forge.timeline.writing, asyncio, structlog\n"
        "asyncio.run(structlog.stdlib.get_logger().ainfo(asyncio.__spec__.name))"
    )
    assert "asyncio" in subprocess.check_output([sys.executable, "-c", program], text=True)
