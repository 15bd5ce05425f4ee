"""In the real terminal UIs, with both starter policies, a stop is short and its command works."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import (
    REPOSITORY,
    configure,
    configure_personal,
    forge,
    forge_process,
    program,
    rig,
    write,
)

pytestmark = pytest.mark.slow

SCREEN = [sys.executable, str(REPOSITORY / "tests/support/rig/screen.py")]


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_stop_fits_four_lines_and_its_command_gives_just_that_much(repository, worker_on, host):
    program("tmux")
    assert forge("init").code == forge("init --global --no-hooks").code == 0
    assert forge_process(f"hooks install {host} --scope user").code == 0
    for add_to in (configure, configure_personal):  # Each response costs $6.
        add_to('[prices."gpt-6.2-sol"]\ninput = 0\noutput = 60000\ncache_read = 0')
    trust = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["sk-ant-dummy-not-a-real-key"[-20:]]},
        "projects": {str(repository): {"hasTrustDialogAccepted": True}},
    }
    write(Path.home() / ".claude.json", json.dumps(trust))
    options = {"claude": ["--model=claude-sonnet-4-5", "--allowedTools=Bash"], "codex": []}[host]
    done = rig.drive(
        host,
        repository,
        Path.home(),
        model="gpt-6.2-sol",
        turns=40,
        output=400_000,
        daemon=True,
        instead=[*SCREEN, host, "keep working", *options],
    )
    assert done.code == 0, done.err
    seen = json.loads(done.out)
    lines = seen["stopped"].splitlines()
    first = max(n for n, line in enumerate(lines) if "BUDGET EXCEEDED" in line)
    assert seen["command"] in "".join(lines[first : first + 4]), seen["stopped"]
    assert "hooks run" not in seen["later"]
    status = json.loads((repository.parent / "status.json").read_text())
    rows = [r for s in (status, status["personal"]) for r in (*s["sessions"], *s["rolling"])]
    room = min(x["limit_nanos"] - x["spent_nanos"] for row in rows for x in row["ceilings"])
    assert room == float(seen["command"].split()[-1]) * 1e9
    assert seen["stopped"].count("BUDGET EXCEEDED") == 1
