"""Real hosts that run without their hooks, alone and under `forge budget run`."""

import json
from pathlib import Path

import pytest

from tests.support import configure, configure_personal, forge, rig, run_git, totals, write

pytestmark = pytest.mark.slow

RUN = ["forge", "budget", "run"]
NO_HOOKS = ["--settings", '{"disableAllHooks": true}']
#: How each host is started so that it skips its hooks, although they are installed.
SKIPPING = {
    "claude": {"arguments": NO_HOOKS},
    "codex": {"trusted": False},
    "gemini": {"trusted": False, "arguments": ["--skip-trust"]},
    "opencode": {"arguments": ["--pure"]},
    "opencode2": {"env": {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}},
    "pi": {"arguments": ["--no-extensions"]},
    "copilot": {"trusted": False},
}


@pytest.fixture
def drive(repository):
    return lambda host, **scenario: rig.drive(host, repository, Path.home(), **scenario)


def connect(host, flags=""):
    assert forge(f"hooks install {host.removesuffix('2')} {flags}").code == 0


def doctor(drive, host, **scenario):
    done = drive(host, instead=["forge", "doctor", "--json"], **scenario)
    found = [
        f["text"]
        for f in json.loads(done.out)
        if host.startswith(f["topic"]) and f["level"] != "ok"
    ]
    return done.code, found


@pytest.mark.parametrize("host", SKIPPING)
def test_an_unwatched_session_fails_the_doctor_and_counts_once(drive, host):
    configure("[budget]\nmax_usd = 50")
    connect(host)
    unwatched = drive(host, turns=2, **SKIPPING[host])
    assert (unwatched.tools, totals("main").tokens) == (2, 0)
    code, (finding,) = doctor(drive, host)
    assert (code, "ran unwatched" in finding) == (2, True)
    assert totals("main").only("tokens", "tool_calls") == (unwatched.tokens, 2)
    watched = drive(host, turns=1)
    assert doctor(drive, host) == (0, [])
    assert totals("main").only("tokens", "tool_calls") == (unwatched.tokens + watched.tokens, 3)


@pytest.mark.parametrize(
    ("host", "model", "again"),
    [
        ("claude", None, ["--continue", "--fork-session"]),
        ("codex", "gpt-6.2-sol", []),
        ("gemini", None, ["--resume", "latest"]),
        ("opencode", None, ["--continue", "--fork"]),
        ("opencode2", None, ["--continue", "--fork"]),
        ("pi", None, ["--continue"]),
        ("copilot", None, ["--continue"]),
    ],
)
def test_subagents_forks_and_resumed_sessions_are_not_accused(drive, host, model, again):
    configure("[budget]\nmax_usd = 50")
    connect(host)
    first = drive(host, model=model, turns=3, subagent=0 if host == "pi" else 1)
    second = drive(host, model=model, turns=1, arguments=again)
    assert first.requests and second.requests
    report = drive(host, instead=["forge", "doctor"])
    assert (report.code, "unwatched in" in report.out, "no tokens" in report.out) == (
        0,
        False,
        False,
    )


def test_a_repository_that_switches_hooks_off_is_found_counted_and_named(drive, tmp_path):
    configure_personal("[daily]\nmax_usd = 50")
    connect("claude", "--scope user")
    settings = write(".claude/settings.json", NO_HOOKS[1]).resolve()
    run_git("add", ".claude")
    run_git("commit", "-qm", "no hooks")
    unwatched = drive("claude", turns=2)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    stream = ["--output-format", "stream-json", "--verbose"]
    later = rig.drive("claude", elsewhere, Path.home(), turns=0, arguments=stream)
    assert f"ran unwatched in {Path.cwd()}" in later.out
    report = forge("budget report --global --by project --json").json
    spent = {row["project"]: row["tokens"] for row in report}
    assert spent == {"shop": unwatched.tokens, "elsewhere": later.tokens}
    assert f"{settings} sets disableAllHooks" in forge("doctor").out
    assert not Path(".forge").exists()


def test_a_session_with_no_log_is_named(drive):
    configure("[budget]\nmax_usd = 50")
    connect("claude")
    drive("claude", turns=2, arguments=["--no-session-persistence"])
    assert "tool calls but no tokens" in doctor(drive, "claude")[1][0]


VARIABLES = ["SIMPLE", "SAFE_MODE", "RESTRICTED", "SKIP_PROMPT_HISTORY"]


@pytest.mark.parametrize(
    ("variable", "in_settings"),
    # Claude Code takes no notice of RESTRICTED in its settings.
    [(v, s) for v in VARIABLES for s in (False, True) if (v, s) != ("RESTRICTED", True)],
)
def test_run_does_not_start_a_claude_whose_variable_is_set(drive, variable, in_settings):
    connect("claude")
    env = {f"CLAUDE_CODE_{variable}": "1"}
    if in_settings:
        write(Path.home() / ".claude/settings.json", json.dumps({"env": env}))
    run = drive("claude", wrap=[*RUN, "--max-usd", "3", "--"], env={} if in_settings else env)
    assert (run.code, run.requests, variable in run.err) == (3, [], True), run.err


@pytest.mark.parametrize("variable", VARIABLES)
def test_run_ends_a_claude_whose_variable_a_script_sets(drive, variable):
    connect("claude")
    script = write("agent.sh", f'CLAUDE_CODE_{variable}=1 exec "$@"')
    wrap = [*RUN, "--max-usd", "50", "--", "sh", str(script)]
    run = drive("claude", wrap=wrap, turns=40, pace=0.1)
    assert (run.code, len(run.requests) < 40) == (3, True), run.err
    assert ("keeps no log" if "SKIP" in variable else "spent while no hook reported") in run.err


@pytest.mark.parametrize("host", SKIPPING)
def test_run_ends_a_host_that_spends_with_no_hook(drive, host):
    """Only the processes say which host it is, and Forge has never been connected to it."""
    write("agent.sh", f'exec {host.removesuffix("2")} "$@"')
    wrap = ["sh", "-c", 'shift; exec forge budget run --max-usd 50 -- sh agent.sh "$@"', "sh"]
    run = drive(host, wrap=wrap, turns=40, suffix="; sleep 0.5")
    assert (run.code, "spent while no hook reported" in run.err) == (3, True), run.err
    assert (run.tools < 40, 0 < totals("main").tokens <= run.tokens) == (True, True)


@pytest.mark.parametrize("host", ["codex", "opencode", "pi", "copilot"])
def test_run_does_not_start_a_host_whose_hooks_would_not_load(drive, host):
    connect(host)
    run = drive(host, wrap=[*RUN, "--max-usd", "3", "--"], **SKIPPING[host])
    assert (run.code, run.requests, "was not started" in run.err) == (3, [], True), run.err


def in_terminal(drive, script, **scenario):
    """Run a script on a terminal, with Codex's command as its arguments."""
    wrap = ["sh", "-c", f"{script}; sleep 600", "sh"]
    return drive("codex", terminal=True, model="gpt-6.2-sol", wrap=wrap, **scenario)


UNDER_RUN = 'forge budget run --max-tool-calls 2 -- "$@"; echo $? > code'
HAS_DAEMON = "test -e ~/.codex/app-server-control/app-server-control.sock"


def test_runs_ceilings_hold_while_codexs_daemon_is_up(drive):
    connect("codex")
    script = f"codex app-server daemon start && {HAS_DAEMON} && {UNDER_RUN}"
    run = in_terminal(drive, script, turns=30)
    assert (run.tools, Path("code").read_text()) == (2, "1\n"), run.out[-2000:]


def test_runs_ceilings_reach_no_later_codex(drive, tmp_path):
    connect("codex", "--scope user")
    other = write(tmp_path / "other/forge.toml", "[budget]\nmax_tool_calls = 50").parent
    write("trust", f'\n[projects."{other}"]\ntrust_level = "trusted"\n')
    script = f'cat trust >> ~/.codex/config.toml; {UNDER_RUN}; cd {other}; "$@"'
    note_daemon = f"; {HAS_DAEMON} && touch daemon"
    run = in_terminal(drive, script, turns=15, suffix=note_daemon, quiet_seconds=30)
    assert (Path("code").read_text(), totals("main").tool_calls) == ("1\n", 3)
    assert (run.tools > 5, (other / "daemon").exists()) == (True, True), run.out[-2000:]


@pytest.mark.parametrize("first", ["opencode service start", "true"])
@pytest.mark.parametrize("through", ["", "sh -c '\"$@\"' sh"])
def test_runs_ceilings_hold_for_that_run_alone_beside_opencodes_server(drive, first, through):
    configure("[budget]\nmax_tool_calls = 50")
    connect("opencode")
    agent = "opencode run --auto work"
    under_run = f"forge budget run --change one --max-tool-calls 2 -- {through} {agent}"
    script = f"{first} && {under_run}; echo $? > code; {agent}"
    run = drive("opencode2", instead=["sh", "-c", script], turns=8)
    assert (Path("code").read_text(), totals("one").tool_calls) == ("1\n", 3), run.err
    assert totals("main").tool_calls == run.tools - 2 > 3
