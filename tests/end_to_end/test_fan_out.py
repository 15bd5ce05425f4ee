"""Thirty agents call their hooks at once, and none that is within budget is stopped."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import configure, configure_personal, totals, write
from tests.support.agents import ClaudeSession, claude_row, is_refused

pytestmark = pytest.mark.slow

AGENTS = 30


@pytest.mark.alone
@pytest.mark.parametrize("store", ["embedded", "postgresql", "pgbouncer"])
def test_thirty_hooks_with_cold_prices_are_all_let_through(request, monkeypatch, either_way, store):
    with ExitStack() as stack:
        if store != "embedded":
            server = request.getfixturevalue("shared")
        if store == "pgbouncer":
            monkeypatch.setenv("FORGE_STORE_URL", stack.enter_context(server.pooler()))
        configure("[budget]\nmax_usd = 100")
        configure_personal("[daily]\nmax_usd = 100")
        payloads = []
        for number in range(AGENTS):
            session = ClaudeSession()
            session.log(claude_row(f"m{number}", 10))
            call = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "t"}
            payloads.append(write(f"../{number}.json", session.payload("PreToolUse", **call)))
        hooks = [
            subprocess.Popen(
                ["forge-budget", "hooks", "run", "claude"],
                stdin=stack.enter_context(payload.open()),
                stdout=subprocess.PIPE,
            )
            for payload in payloads
        ]
        replies = [json.loads(hook.communicate()[0] or "{}") for hook in hooks]
        assert [reply["stopReason"] for reply in replies if is_refused(reply)] == []
        assert totals("default").only("tokens", "tool_calls") == (10 * AGENTS, AGENTS)
