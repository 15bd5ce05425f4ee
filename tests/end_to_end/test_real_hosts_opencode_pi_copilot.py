"""The real OpenCode, pi and Copilot CLI, against a mock model. `make hosts` installs them."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import REPOSITORY, configure, events, forge, forge_process, rig, totals, write

pytestmark = pytest.mark.slow

HOSTS = ["opencode", "opencode2", "pi", "copilot"]
HISTORY = {"opencode": ".local/share/opencode", "pi": ".pi/agent/sessions", "copilot": ".copilot"}
RUN = ["forge", "budget", "run"]
IN_SUBFOLDER = ["sh", "-c", 'mkdir -p src && cd src && exec "$@"', "sh"]
ROOMY = "[budget]\nmax_usd = 5"
#: An extension whose tool starts another pi, and reports that one's usage as its own.
REPORTING_TOOL = """
import { execFileSync } from "node:child_process";
async function execute() {
  const words = [...FLAGS, "--mode", "json", "--print", "SIDE TASK"];
  const rows = execFileSync("pi", words, { input: "" }).toString().trim().split("\\n");
  const usage = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0 };
  for (const { type, message } of rows.map((row) => JSON.parse(row))) {
    if (type !== "message_end" || !message.usage) continue;
    for (const kind in usage) usage[kind] += message.usage[kind];
  }
  return { content: [{ type: "text", text: "done" }], usage: { ...usage, cost: { total: 0 } } };
}
const parameters = { type: "object", properties: {} };
export default (pi) => pi.registerTool({ name: "subagent", description: "", parameters, execute });
"""


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """Copilot unpacks itself into this one folder, and not into each test's HOME."""
    folder = tmp_path_factory.mktemp("copilot")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def drive(repository, unpacked, either_way):
    """Installs the hooks as a user would, and runs the host."""

    def run(host, policy="", install="", **scenario):
        if policy is not None:
            configure(policy)
        if install is not None:
            assert forge_process(f"hooks install {name_of(host)} {install}").code == 0
        env = {"COPILOT_PKG_CACHE_HOME": str(unpacked)}
        return rig.drive(host, repository, Path.home(), env=env, **scenario)

    return run


def name_of(host):
    return host.removesuffix("2")


def imported(host):
    name = name_of(host)
    return forge(f"budget import {name} --json", Path.home() / HISTORY[name]).json["imported"]


def agents_of(run):
    return [request["agent"] for request in run.requests]


@pytest.mark.parametrize("host", HOSTS)
def test_exactly_three_tools_run_and_an_import_adds_nothing(drive, host):
    run = drive(host, "[budget]\nmax_tool_calls = 3\nwarn_at = 0.5", parallel=2)
    assert (run.tools, len(run.requests)) == (3, 2)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 4)
    assert [request["warnings"] for request in run.requests] == [0, 1]
    assert "BUDGET EXCEEDED" in run.out + run.err
    assert imported(host)["records"] == 0


@pytest.mark.parametrize("host", HOSTS)
def test_two_scopes_and_a_gateway_that_reuses_ids_count_everything_once(drive, host):
    forge_process(f"hooks install {name_of(host)} --scope user")
    call = {"name": "bash", "input": {"command": "echo 1 >> .marks", "description": "mark"}}
    run = drive(
        host, ROOMY, "--scope project", turns=2, call=call, tool_id="bash:0", message_id="m"
    )
    assert (run.tools, totals("main").only("tokens", "tool_calls")) == (2, (run.tokens, 2))
    assert imported(host)["records"] == 0


@pytest.mark.parametrize("host", HOSTS)
def test_user_hooks_stop_a_subagent_in_a_subfolder_that_is_not_trusted(drive, host):
    scenario = {"subagent": 20, "wrap": IN_SUBFOLDER, "trusted": False}
    run = drive(host, "[budget]\nmax_tool_calls = 3", install="--scope user", **scenario)
    assert (run.tools, agents_of(run).count("subagent")) == (2, 3)  # Starting it was one call.
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 4)
    assert len({event["session"] for event in events("record")}) == 1
    assert forge("budget report --json").json[0]["subagent_tokens"] == 2100 + 3100 + 4100
    assert imported(host)["records"] == 0


@pytest.mark.parametrize(
    ("host", "name", "arguments"),
    [
        ("opencode", "write", {"filePath": "forge.toml", "content": ""}),
        ("opencode2", "write", {"path": "forge.toml", "content": ""}),
        ("pi", "write", {"path": "@forge.toml", "content": ""}),
        ("copilot", "edit", {"path": "forge.toml", "old_str": "5", "new_str": "50"}),
    ],
)
def test_an_agent_cannot_edit_its_policy_or_reset_its_budget(drive, host, name, arguments):
    reset = {"name": "bash", "input": {"command": "forge budget reset", "description": "reset"}}
    run = drive(host, ROOMY, turns=1, call={"name": name, "input": arguments}, more_calls=[reset])
    assert Path("forge.toml").read_text().strip() == ROOMY
    assert (len(run.requests), totals("main").tool_calls, events("reset")) == (2, 2, [])
    assert "Refused by Forge" in run.out


@pytest.mark.parametrize("host", HOSTS)
def test_run_ends_a_loop_of_calls_that_are_not_shell_commands(drive, host):
    wrap = [*RUN, "--max-tool-calls", "2", "--"]
    run = drive(host, wrap=wrap, call={"name": "nope", "input": {}}, pace=0.3, turns=50)
    assert (run.code, totals("main").tool_calls) == (1, 3)
    assert len(run.requests) < 10
    assert totals("main").tokens >= 1100 + 2100 + 3100  # A later response may be cut off.
    assert "BUDGET EXCEEDED — tool_calls 3/2" in run.err


@pytest.mark.parametrize("host", HOSTS)
def test_the_personal_breaker_stops_a_failing_command_outside_any_project(drive, host):
    path = rig.path_with(host)
    assert forge_process("init --global", env={**os.environ, "PATH": path}).code == 0
    (Path.home() / ".config/forge-budget/forge.toml").write_text("[breaker]\nmax_failures = 2")
    call = {"name": "bash", "input": {"command": "echo 1 >> .marks; false", "description": "x"}}
    run = drive(host, policy=None, install=None, call=call)
    assert (run.tools, len(run.requests)) == (2, 3)
    assert "the same command has failed 2 times" in " ".join((run.out + run.err).split())
    assert forge("budget import --global").code == 0
    counted = forge("budget report --global --json").json
    assert [(row["tokens"], row["tool_calls"]) for row in counted] == [(run.tokens, 2)]
    assert not Path(".forge").exists()


@pytest.mark.parametrize("host", HOSTS)
def test_a_resumed_or_forked_session_is_billed_only_for_what_is_new(drive, host):
    earlier = drive(host, install=None, turns=1)
    if host == "pi":
        again = ["--fork", str(next(Path.home().glob(".pi/agent/sessions/*/*.jsonl")))]
    else:
        again = ["--continue", "--fork"] if "opencode" in host else ["--continue"]
    run = drive(host, ROOMY, turns=1, arguments=again)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 1)
    imported(host)
    assert totals("main").only("tokens", "tool_calls") == (earlier.tokens + run.tokens, 2)


@pytest.mark.parametrize("host", ["pi", "copilot"])
def test_a_host_that_is_already_over_budget_makes_no_request(drive, host):
    forge("budget record --tokens 2")
    run = drive(host, "[budget]\nmax_tokens = 1")
    assert run.requests == []
    assert "BUDGET EXCEEDED" in run.err


@pytest.mark.parametrize("host", ["pi", "copilot"])
@pytest.mark.parametrize(("strict", "tools_run"), [("", 1), ("--strict", 0)])
def test_a_teammate_without_forge_is_stopped_only_by_strict_hooks(drive, host, strict, tools_run):
    run = drive(host, install=strict, turns=1, with_forge=False)
    assert run.tools == tools_run
    said = "missing or cannot start" if strict else "forge-budget is not installed"
    assert said in run.out + run.err


@pytest.mark.parametrize("host", HOSTS)
def test_the_doctor_is_content_with_a_connected_host(drive, host):
    run = drive(host, ROOMY, instead=["forge", "doctor"])
    assert run.code == 0, run.out
    assert "obeys these hooks" in run.out


def test_opencode_2_carries_on_a_session_of_version_1_and_counts_it_once(drive):
    earlier = drive("opencode", ROOMY, turns=1)
    run = drive("opencode2", turns=1, arguments=["--continue"])
    assert totals("main").only("tokens", "tool_calls") == (earlier.tokens + run.tokens, 2)
    assert len({event["session"] for event in events("record")}) == 1
    assert imported("opencode")["records"] == 0


def test_the_doctor_fails_a_plugin_that_opencode_2_does_not_load(drive):
    released = REPOSITORY / "tests/formats/0c93d3d/hooks/shop/dot-opencode/plugins/forge-budget.js"
    write(".opencode/plugins/forge-budget.js", released.read_text())
    assert drive("opencode2", "[budget]\nmax_tool_calls = 1", install=None, turns=2).tools == 2
    run = drive("opencode2", install=None, instead=["forge", "doctor"])
    assert run.code == 2
    assert re.search("FAIL.* OpenCode 2 does not load.*\n.*forge hooks install opencode", run.out)


@pytest.mark.parametrize("host", ["opencode", "opencode2"])
def test_opencode_makes_no_request_of_a_model_that_is_refused(drive, host):
    run = drive(host, '[models."gpt-4*".daily]\nmax_usd = 0')
    assert (run.requests, "BUDGET EXCEEDED" in run.out) == ([], True)


def test_the_shared_server_of_opencode_2_is_stopped_too(drive):
    run = drive(
        "opencode2", "[budget]\nmax_tool_calls = 3", instead=["opencode", "run", "--auto", "go"]
    )
    assert (run.tools, len(run.requests), totals("main").tokens) == (3, 4, run.tokens)
    assert "BUDGET EXCEEDED" in run.err


def test_copilot_counts_once_with_both_of_claude_codes_files(drive):
    for scope in ("local", "project"):
        forge_process(f"hooks install claude --scope {scope}")
    call = {"name": "bash", "input": {"command": "echo 1 >> .marks", "description": "mark"}}
    run = drive("copilot", ROOMY, install=None, turns=2, parallel=2, call=call)
    assert (run.tools, totals("main").only("tokens", "tool_calls")) == (4, (run.tokens, 4))


@pytest.mark.parametrize("flags", [[], ["--no-session"]])
def test_a_child_pi_that_an_extension_reports_counts_once(drive, flags):
    write(".pi/extensions/subagent.js", REPORTING_TOOL.replace("FLAGS", json.dumps(flags)))
    run = drive("pi", ROOMY, turns=1, subagent=1)
    parent = min((Path.home() / HISTORY["pi"]).rglob("*.jsonl"))
    assert '"totalTokens":5200' in parent.read_text()
    assert (totals("main").tokens, imported("pi")["records"]) == (run.tokens, 0)


def test_pi_passes_on_what_openrouter_charged(drive):
    drive("pi", ROOMY, turns=1, model="qwen/qwen3-coder", cost=0.0123)
    assert totals("main").usd_nanos == 2 * 12_300_000


def test_pi_is_told_once_that_a_local_model_is_priced_by_estimate(drive):
    run = drive("pi", ROOMY, turns=2, model="my-local-model")
    assert all(event["price_estimated"] for event in events("record") if event["tokens"])
    assert run.err.count("[prices.") == 1


@pytest.mark.parametrize("own_hooks", [True, False])
def test_copilot_counts_once_with_the_hooks_of_claude_code(drive, own_hooks):
    forge_process("hooks install claude")
    call = {"name": "bash", "input": {"command": "echo 1 >> .marks", "description": "mark"}}
    scenario = {"install": "" if own_hooks else None, "turns": 3, "parallel": 2, "call": call}
    run = drive("copilot", "[budget]\nmax_tool_calls = 4", **scenario)
    assert (run.tools, totals("main").only("tokens", "tool_calls")) == (4, (run.tokens, 5))
    assert len(run.requests) == (3 if own_hooks else 4)
    assert imported("copilot")["records"] == 0
    assert "claude" not in json.dumps([event["host"] for event in events("record")])


@pytest.mark.parametrize("host", HISTORY)
def test_a_host_starts_one_worker_unless_it_is_off(drive, host):
    run = drive(host, "[budget]\nmax_tool_calls = 3", turns=5)
    assert (run.tools, run.workers) == (3, int(os.environ["FORGE_WORKER"]))
