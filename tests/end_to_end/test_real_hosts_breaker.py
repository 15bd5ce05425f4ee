"""The breaker, with each real host's own way of giving a command's result."""

import pytest

from forge.hosts import HOSTS
from tests.support import events, write

pytestmark = pytest.mark.slow

#: Each run has one failure fewer than the last, until one test is left that never passes.
TESTS = """
echo run >> .marks
left=$(($1 + 1 - $(wc -l < .marks)))
echo "$((left > 1 ? left : 1)) failed in 0.$$s"
exit 1
"""
SHELLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "opencode2": ("shell", "command"),
    "gemini": ("run_shell_command", "command"),
}


def run_tests(host, failing):
    write("tests.sh", TESTS)
    name, field = SHELLS.get(host, ("bash", "command"))
    caption = {} if host in ("codex", "opencode2") else {"description": "Run the tests"}
    return {"name": name, "input": {field: f"sh tests.sh {failing}", **caption}}


@pytest.mark.parametrize("host", [*HOSTS, "opencode2"])
def test_fixing_tests_goes_on_for_as_long_as_it_gets_somewhere(drive, host):
    # Gemini's own detector ends a fifth call that is like the last four.
    failing = {"claude": 18, "gemini": 2}.get(host, 4)
    policy = "[breaker]\nmax_repeats = 2\nmax_failures = 2"
    run = drive(host, policy, call=run_tests(host, failing), turns=failing + 4)
    assert run.tools == failing + 1
    assert [event["rule"] for event in events("breaker.tripped")] == ["max_failures"]


def test_a_pi_with_no_log_may_watch_an_output_that_changes(drive):
    call = {"name": "bash", "input": {"command": "echo 1 >> .marks; head -n 4 .marks"}}
    run = drive("pi", "[breaker]\nmax_repeats = 2", call=call, arguments=["--no-session"])
    assert run.tools == 5
