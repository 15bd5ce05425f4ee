"""The real Claude Code, Codex and Gemini CLI, against a mock model. `make hosts` installs them."""

import json
import os
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import (
    commit_policy,
    configure,
    configure_personal,
    events,
    forge,
    forge_process,
    printed_command,
    rig,
    run_git,
    totals,
    write,
)

pytestmark = pytest.mark.slow

RUN = ["forge", "budget", "run"]
RESET = "; forge budget reset"


def requests_of(run, agent):
    return [request for request in run.requests if request["agent"] == agent]


def nanos(host_figure):
    return round(Decimal(str(host_figure)) * 10**9)


def test_a_bare_record_hook_stops_nothing_and_the_doctor_says_so(drive):
    hook = {"type": "command", "command": "forge budget record --tool-calls 1"}
    Path(".claude").mkdir()
    Path(".claude/settings.json").write_text(
        json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    )
    assert drive("claude", "[budget]\nmax_tool_calls = 2", install=None, turns=5).tools == 5
    assert "cannot stop claude" in forge("doctor").out


def test_claude_runs_exactly_four_of_its_parallel_calls(drive):
    run = drive("claude", "[budget]\nmax_tool_calls = 4", parallel=3)
    assert (run.tools, len(run.requests)) == (4, 2)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 5)
    assert (json.loads(run.out)["result"].startswith("BUDGET EXCEEDED"), run.err) == (True, "")


def test_claude_makes_the_fewest_possible_requests_on_a_slow_stream(drive):
    run = drive("claude", "[budget]\nmax_tokens = 4000", parallel=3, pace=0.4)
    assert len(run.requests) == 3
    assert totals("main").tokens == run.tokens == 4140


@pytest.mark.parametrize(
    ("loop", "tools_run"),
    [({"suffix": "; false"}, 3), ({"call": {"name": "NoSuchTool", "input": {}}}, 0)],
    ids=["failing", "invalid"],
)
def test_claude_is_stopped_at_the_fourth_failed_call(drive, loop, tools_run):
    run = drive("claude", "[budget]\nmax_tool_calls = 3", **loop)
    assert (len(run.requests), run.tools) == (4, tools_run)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 4)


@pytest.mark.parametrize("background", [False, True])
def test_claude_subagents_stop_and_are_counted(drive, background):
    run = drive("claude", "[budget]\nmax_tool_calls = 4", subagent=30, background=background)
    assert run.tools == 3  # starting the subagent was the first call
    assert len(requests_of(run, "subagent")) == 4
    assert totals("main").tokens == run.tokens
    assert forge("budget report --json").json[0]["subagent_tokens"] == 4 * 1380


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "default"])
def test_claude_tokens_equal_the_mocks_and_dollars_the_hosts(drive, model):
    run = drive("claude", "[budget]\nmax_usd = 5", model=model, turns=3)
    assert totals("main").only("tokens", "usd_nanos", "tool_calls") == (
        run.tokens,
        nanos(json.loads(run.out)["total_cost_usd"]),
        3,
    )


def test_claude_counts_once_across_resume_compaction_and_fork(drive):
    runs = [drive("claude", "[budget]\nmax_usd = 5", turns=1)]
    resume = ["--resume", json.loads(runs[0].out)["session_id"]]
    runs.append(drive("claude", turns=1, arguments=[*resume, "--fork-session"]))
    runs.append(drive("claude", prompt="/compact", arguments=resume))
    assert len(requests_of(runs[-1], "compaction")) == 1
    assert totals("main").tokens == sum(run.tokens for run in runs)
    assert (
        forge("budget import claude --json", Path.home() / ".claude/projects").json["imported"][
            "records"
        ]
        == 0
    )


def test_claude_is_not_billed_for_a_fork_of_a_session_from_before_forge(drive):
    earlier = drive("claude", install=None, turns=2)
    fork = ["--resume", json.loads(earlier.out)["session_id"], "--fork-session"]
    run = drive("claude", "[budget]\nmax_usd = 5", turns=1, arguments=fork)
    assert totals("main").tokens == run.tokens


def test_claude_makes_no_request_when_over_and_goes_on_after_policy_set(drive):
    first = drive("claude", "[budget]\nmax_usd = 0.004")
    resume = ["--resume", json.loads(first.out)["session_id"]]
    assert len(first.requests) == 2
    assert drive("claude", arguments=resume).requests == []
    assert drive("claude", arguments=resume, prompt="/compact").requests == []
    assert forge("policy set --max-usd 1").code == 0
    assert drive("claude", arguments=resume, turns=2).tools == 2


def test_claude_stopped_by_its_session_ceiling_fails_the_run(drive):
    run = drive("claude", "[session]\nmax_tool_calls = 2", wrap=[*RUN, "--"])
    assert (run.code, run.tools) == (1, 2)
    assert "BUDGET EXCEEDED — session tool_calls 3/2" in run.err


@pytest.mark.parametrize(
    ("host", "attempt"),
    [
        ("claude", {"suffix": RESET}),
        ("claude", {"suffix": "; echo > forge.toml"}),
        ("codex", {"suffix": RESET}),
        (
            "codex",
            {
                "call": {
                    "name": "apply_patch",
                    "input": "*** Begin Patch\n*** Delete File: forge.toml\n*** End Patch\n",
                }
            },
        ),
        ("gemini", {"suffix": RESET}),
        (
            "gemini",
            {"call": {"name": "write_file", "input": {"file_path": "forge.toml", "content": ""}}},
        ),
    ],
)
def test_an_agent_cannot_lift_its_own_budget(drive, host, attempt):
    run = drive(host, "[budget]\nmax_usd = 5", turns=2, **attempt)
    assert (run.tools, len(run.requests), events("reset")) == (0, 3, [])
    assert "max_usd = 5" in Path("forge.toml").read_text()


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_the_model_is_warned_once_and_the_ledger_is_exact(drive, host):
    run = drive(host, "[budget]\nmax_tool_calls = 4\nwarn_at = 0.5", turns=4)
    assert [request["warnings"] for request in run.requests] == [0, 0, 1, 1, 1]
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 4)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
@pytest.mark.parametrize(("strict", "tools_run"), [("", 2), ("--strict", 0)])
def test_a_teammate_without_forge_is_stopped_only_by_strict_hooks(drive, host, strict, tools_run):
    run = drive(host, install=f"--scope project {strict}", turns=2, with_forge=False)
    assert (run.tools, len(run.requests)) == (tools_run, 3 if tools_run else 0)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_broken_policy_stops_the_host(drive, host):
    run = drive(host, "[budget]\nmax_uds = 5")
    assert (run.tools, run.requests) == (0, [])


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_the_doctor_is_content_with_a_connected_host(drive, host):
    run = drive(host, "[budget]\nmax_usd = 5", instead=["forge", "doctor"])
    assert run.code == 0, run.out
    assert "obeys these hooks" in run.out


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_the_doctor_finds_untrusted_hooks(drive, host):
    run = drive(host, "[budget]\nmax_usd = 5", instead=["forge", "doctor"], trusted=False)
    assert run.code == 2
    assert f"FAIL  {host}" in run.out


def test_gemini_makes_no_request_after_crossing(drive):
    run = drive("gemini", "[budget]\nmax_tokens = 4000")
    assert (len(run.requests), run.tools) == (3, 2)
    assert totals("main").tokens == run.tokens


@pytest.mark.parametrize(
    ("loop", "tools_run"),
    [
        ({"suffix": "; false"}, 3),
        ({"call": {"name": "read_file", "input": {"file_path": "missing.txt"}}}, 0),
        ({"call": {"name": "run_shell_command", "input": {"comand": "ls"}}}, 0),
        ({"call": {"name": "no_such_tool", "input": {}}}, 0),
    ],
    ids=["failing", "error", "invalid", "unknown"],
)
def test_gemini_is_stopped_at_the_fourth_failed_call(drive, loop, tools_run):
    run = drive("gemini", "[budget]\nmax_tool_calls = 3", **loop)
    assert (len(run.requests), run.tools) == (4, tools_run)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 4)


@pytest.mark.parametrize(
    ("host", "logs"), [("gemini", ".gemini/tmp"), ("codex", ".codex/sessions")]
)
def test_identical_parallel_calls_count_once_each_also_after_an_import(drive, host, logs):
    run = drive(host, "[budget]\nmax_usd = 5", turns=2, parallel=3)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, run.tools) == (run.tokens, 6)
    assert forge(f"budget import {host} --json", Path.home() / logs).json["tool_calls"] == 6


def test_gemini_stops_inside_a_subagent(drive):
    run = drive("gemini", "[budget]\nmax_tool_calls = 3", subagent=20)
    assert (len(requests_of(run, "main")), len(requests_of(run, "subagent")), run.tools) == (
        1,
        3,
        2,
    )
    assert totals("main").tokens == run.tokens


def test_gemini_gets_its_ceiling_from_run_although_github_actions_hides_variables(drive):
    wrap = [*RUN, "--change", "ci", "--max-tool-calls", "2", "--"]
    run = drive("gemini", wrap=wrap, env={"GITHUB_SHA": "abc"})
    assert (run.code, run.tools, totals("ci").tool_calls) == (1, 2, 3)


def test_gemini_user_hooks_hold_in_a_subfolder(drive, repository):
    (repository / "src").mkdir()
    wrap = ["sh", "-c", 'cd src && exec "$@"', "sh"]
    run = drive("gemini", "[budget]\nmax_tool_calls = 2", install="--scope user", wrap=wrap)
    assert run.tools == 2


def test_gemini_user_hooks_hold_with_skip_trust(drive):
    policy, untrusted = (
        "[budget]\nmax_tool_calls = 2",
        {"trusted": False, "arguments": ["--skip-trust"]},
    )
    assert drive("gemini", policy, install="--scope user", **untrusted).tools == 2


def test_codex_exec_under_run_stops_and_exits_1(drive):
    run = drive("codex", wrap=[*RUN, "--max-tool-calls", "2", "--"], turns=30)
    assert (run.code, run.tools) == (1, 2)
    assert len(run.requests) <= 4  # one more may be under way as the signal arrives
    assert "BUDGET EXCEEDED — tool_calls 3/2" in run.err


def test_codex_alone_has_its_tools_refused(drive):
    run = drive("codex", "[budget]\nmax_tool_calls = 2", turns=5)
    assert (run.tools, len(run.requests)) == (2, 6)
    assert totals("main").only("tokens", "tool_calls") == (run.tokens, 3)


def test_codex_under_run_is_stopped_in_a_loop_that_fires_no_hook(drive):
    wrap = [*RUN, "--max-tokens", "3000", "--"]
    run = drive("codex", wrap=wrap, model="gpt-6.2-sol", script="text(1);", pace=0.5, turns=50)
    assert run.code == 1
    assert len(run.requests) < 15


def test_codex_under_run_is_stopped_in_a_loop_of_invalid_calls(drive):
    wrap = [*RUN, "--max-tool-calls", "3", "--"]
    run = drive("codex", wrap=wrap, call={"name": "nope", "input": "x"}, pace=0.5, turns=50)
    assert (run.code, totals("main").tool_calls) == (1, 4)
    assert len(run.requests) < 15


def test_codex_subagents_are_counted_by_hooks_and_by_an_import_of_their_parent(drive, tmp_path):
    run = drive("codex", "[budget]\nmax_usd = 5", model="gpt-6.2-sol", subagent=2, turns=3)
    assert len(requests_of(run, "subagent")) == 3
    counted = totals("main")
    assert counted.tokens == run.tokens
    (elsewhere := tmp_path / "elsewhere").mkdir()
    parent = min(Path.home().glob(".codex/sessions/*/*/*/*.jsonl"))
    imported = forge_process("budget import codex --change c --json", parent, cwd=elsewhere).json
    assert (imported["tokens"], imported["tool_calls"]) == counted.only("tokens", "tool_calls")


def test_the_codex_terminal_ui_is_interrupted_and_stays_open(drive):
    run = drive(
        "codex", "[budget]\nmax_tool_calls = 2", terminal=True, model="gpt-6.2-sol", turns=30
    )
    assert (run.code, run.tools) == (None, 2)
    assert len(requests_of(run, "main")) <= 4
    assert "interrupted" in run.out


def test_the_codex_rules_forbid_a_reset(drive):
    rules = ["codex", "execpolicy", "check", "--rules", ".codex/rules/forge-budget.rules"]
    run = drive("codex", instead=[*rules, "forge", "budget", "reset"])
    assert json.loads(run.out)["decision"] == "forbidden"


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_gateway_that_reuses_ids_gets_past_no_ceiling(drive, host):
    run = drive(host, "[budget]\nmax_tool_calls = 3", turns=6, tool_id="Bash:0", message_id="m")
    assert (run.tools, totals("main").only("tokens", "tool_calls")) == (3, (run.tokens, 4))


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_hooks_in_two_scopes_count_everything_once(drive, host):
    forge_process(f"hooks install {host} --scope user")
    run = drive(host, "[budget]\nmax_usd = 5", install="--scope project", turns=2, parallel=2)
    assert (run.tools, totals("main").only("tokens", "tool_calls")) == (4, (run.tokens, 4))


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_the_breaker_stops_a_loop_of_failing_commands(drive, host):
    name, key = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd")}.get(
        host, ("run_shell_command", "command")
    )
    call = {"name": name, "input": {key: "echo try >> .marks; false"}}
    run = drive(host, "[breaker]\nmax_failures = 3", call=call, wrap=[*RUN, "--"])
    assert (run.tools, run.code, "BREAKER TRIPPED" in run.err) == (3, 1, True)
    assert [event["rule"] for event in events("breaker.tripped")] == ["max_failures"]


def test_gemini_under_github_actions_bills_the_branch_and_trusts_the_ref(drive):
    commit_policy("[budget]\nmax_tool_calls = 2")
    run_git("switch", "--detach")
    write("forge.toml", "[budget]\nmax_tool_calls = 99")
    env = {"GITHUB_SHA": "abc", "GITHUB_HEAD_REF": "feat/x", "FORGE_POLICY_REF": "main"}
    assert drive("gemini", turns=4, env=env).tools == 2
    assert totals("feat/x").tool_calls == 3


def test_one_personal_day_stops_claude_everywhere_until_the_printed_grant(repository, either_way):
    (Path.home() / ".claude").mkdir()
    assert forge_process("init --global").code == 0
    personal = configure_personal("")
    personal.write_text("[daily]\nmax_tool_calls = 5")
    other, plain = repository.parent / "other", repository.parent / "plain"
    run_git("init", str(other))
    plain.mkdir()

    def claude_in(folder, turns):
        return rig.drive("claude", folder, Path.home(), turns=turns)

    configure("")
    runs = [claude_in(repository, 2), claude_in(other, 2), claude_in(plain, 9)]
    assert [run.tools for run in runs] == [2, 2, 1]
    assert (os.listdir(plain), claude_in(repository, 9).requests) == ([".marks"], [])
    words = shlex.split(printed_command(json.loads(runs[-1].out)["result"], "forge grant"))
    assert forge_process("", *words[1:], cwd=plain).code == 0
    assert claude_in(plain, 9).tools == int(words[words.index("--tool-calls") + 1])


def test_gemini_passes_on_a_store_url_that_it_would_hide(drive):
    env = {"GITHUB_SHA": "abc", "FORGE_STORE_URL": "postgresql://me:secret@127.0.0.1:1/db"}
    run = drive("gemini", '[store]\nproject = "shop"', env=env)
    assert (run.tools, "the shared store failed" in run.out + run.err) == (0, True)
    assert "secret" not in Path(".gemini/settings.json").read_text()


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_host_starts_one_worker_unless_it_is_off(drive, host):
    run = drive(host, "[budget]\nmax_tool_calls = 3", turns=5)
    assert (run.tools, run.workers) == (3, int(os.environ["FORGE_WORKER"]))
