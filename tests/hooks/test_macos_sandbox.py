"""A simulation of `gemini --sandbox` on macOS, which may write only to the project and caches."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from forge.core import system
from tests.support import configure, configure_personal, forge, unshare

AS_ON_MACOS = (
    "import sys, forge.core.system as s; s.IS_MACOS = True\n"
    "from forge.cli import main; sys.exit(main(['hooks', 'run', 'gemini']))"
)


@pytest.mark.parametrize("in_project", [True, False])
@pytest.mark.parametrize("has_spent", [True, False])
def test_a_sandboxed_agent_is_judged_and_its_spend_arrives_later(
    monkeypatch, in_project, has_spent
):
    configure_personal("[daily]\nmax_tool_calls = 2")
    if in_project:
        configure("[budget]\nmax_usd = 5")

    def hook(event, number):
        call = {"tool_name": "read_file", "tool_input": {"file_path": str(number)}}
        payload = {"hook_event_name": event, "session_id": f"s{number // 9}", **call}
        command = shlex.join([sys.executable, "-c", AS_ON_MACOS])
        return f'printf "%s\\n" "$(echo {shlex.quote(json.dumps(payload))} | {command})"'

    lines = [hook("BeforeAgent", 9) + " >/dev/null"] * has_spent + [
        "mkdir -p ~/.local && mount --bind -o ro ~/.local ~/.local",
        hook("BeforeAgent", 0),
        *(hook("BeforeTool", number) for number in range(3)),
    ]
    done = subprocess.run([*unshare("m"), "sh", "-ec", "\n".join(lines)], capture_output=True)
    replies = [json.loads(line or "{}") for line in done.stdout.splitlines()]
    assert ["stopReason" in each for each in replies] == [False, False, False, True], replies
    assert "BUDGET EXCEEDED" in replies[-1]["stopReason"]
    assert b"could not" not in done.stdout

    monkeypatch.setattr(system, "IS_MACOS", True)
    forge("budget record --change c --usd 0")
    assert not list(Path.home().parent.glob("**/outbox/**/*.json"))
    assert "tool_calls 3/2" in forge("budget check --global").out
