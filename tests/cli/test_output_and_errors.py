"""The command line's output, exit codes and usage errors."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from forge import __version__
from forge.cli import COMMANDS, main
from tests.support import (
    check,
    configure,
    events,
    forge,
    forge_process,
    record,
    snapshot,
    totals,
    write,
)

OVER = (
    "Budget[checkout]: tokens=1200 usd=0.00 tool_calls=0 (records=2)\n"
    "BUDGET EXCEEDED — tokens 1200/1000. STOP and escalate to a human; "
    "a human resets with: forge budget reset --change checkout\n"
)


def test_the_first_example_prints_byte_for_byte_in_an_empty_folder():
    command = "budget record --change checkout --tokens 600 --max-tokens 1000"
    within = (
        "Budget[checkout]: tokens=600 usd=0.00 tool_calls=0 (records=1)\nBudget: within limits\n"
    )
    assert forge_process(command) == (0, within, "")
    assert forge_process(command) == (1, OVER, "")
    assert forge_process("budget check --change checkout --max-tokens 1000") == (1, OVER, "")
    ledger = Path(".forge/changes/checkout/budget.yaml").read_text()
    assert ledger == "tokens: 1200\nusd: 0.00\ntool_calls: 0\nrecords: 2\n"


@pytest.mark.parametrize(("tokens", "code"), [(999, 0), (1000, 0), (1001, 1)])
def test_only_strictly_over_blocks(tokens, code):
    assert record(f"--tokens {tokens} --max-tokens 1000").code == code


def test_every_crossing_is_named():
    result = record(
        "--tokens 1200 --usd 5.1 --tool-calls 11 --max-tokens 1k --max-usd 5 --max-tool-calls 10"
    )
    assert "— tokens 1200/1000, usd 5.10/5.00, tool_calls 11/10. STOP" in result.out


def test_there_is_no_float_drift():
    assert [record("--usd 0.1 --max-usd 0.3").code for _ in range(3)] == [0, 0, 0]
    assert record("--usd 0.000001 --max-usd 0.3").code == 1


def test_small_amounts_do_not_vanish():
    *_, last = [record("--usd 0.004 --max-usd 0.01") for _ in range(3)]
    assert last.code == 1
    assert "usd 0.012/0.01" in last.out


def test_flags_are_not_remembered_but_check_says_so():
    record("--tokens 5 --max-tokens 1")
    result = check()
    assert result.code == 0
    assert "the last record crossed one" in result.err


def test_check_changes_no_file():
    assert check().code == 0
    assert os.listdir() == []
    record("--tokens 5")
    before = snapshot()
    assert check("--max-tokens 1").code == 1
    assert snapshot() == before


def test_json_names_each_ceilings_source():
    configure("[budget]\nmax_usd = 0.5\nwarn_at = 0.5")
    result = record("--tokens 12 --usd 0.25 --max-tokens 10 --json")
    crossed = {
        "scope": "change",
        "measure": "tokens",
        "key": "max_tokens",
        "limit": 10,
        "spent": 12,
    }
    crossed |= {"status": "exceeded", "source": "--max-tokens"}
    near = {"scope": "change", "measure": "usd", "key": "max_usd", "limit": 0.5, "spent": 0.25}
    near |= {"limit_nanos": 500_000_000, "spent_nanos": 250_000_000}
    near |= {"status": "warning", "source": "[budget] in forge.toml"}
    assert result.code == 1
    assert result.json == {
        "change": "c",
        "tokens": 12,
        "usd": 0.25,
        "usd_nanos": 250_000_000,
        "tool_calls": 0,
        "records": 1,
        "status": "exceeded",
        "ceilings": [crossed, near],
        "exceeded": [crossed],
    }


def test_attribution_reaches_the_event(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    record("--tokens 1 --session s --model m --tool Bash --note n")
    record("--tokens 1 --actor ci")
    first, second = events()
    assert [first[k] for k in ("actor", "session", "model", "tool", "note")] == [
        "ada",
        "s",
        "m",
        "Bash",
        "n",
    ]
    assert second["actor"] == "ci"


def test_the_largest_labels_still_fit_one_syslog_line():
    configure(
        "\n".join(
            f"[{t}]\nmax_usd=1e6\nmax_tokens=1e15\nmax_tool_calls=1e15"
            for t in ("budget", "session", "daily", "monthly")
        )
    )
    wide = "\U0001f600\x01" * 5000
    flags = [f"--{name}={wide}" for name in ("actor", "session", "model", "tool", "note", "id")]
    assert forge("budget record --input-tokens 5", *flags, "--change", "\x01" * 333).code == 0
    assert (
        3000
        < max(map(len, next(Path(".forge/timeline").iterdir()).read_bytes().splitlines()))
        < 8000
    )


def test_events_are_mirrored_to_stderr_on_request(monkeypatch):
    monkeypatch.setenv("FORGE_LOG", "stderr")
    assert record("--tokens 1").err == next(Path(".forge/timeline").iterdir()).read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--usd=-5", "--usd must be a number"),
        ("--usd -5", "--usd must be a number"),
        ("--usd nan", "--usd must be"),
        ("--usd inf", "--usd must be"),
        ("--usd=", "--usd must be"),
        ("--usd 1000000.01", "--usd must be at most"),
        ("--usd 1 --max-usd nan", "--max-usd must be"),
        ("--tok 5", "the nearest is --tokens"),
        ("--tokens 1 --tokens 2", "--tokens is given twice"),
        ("--note --tokens 5", "--note needs a value"),
        ("--tokens", "--tokens needs a value"),
        ("--tokens 1 --note --help", "--note needs a value"),
        ("--tokens -h", "--tokens must be a number"),
        ("--tokens 1 --json=yes", "--json takes no value"),
        ("--tokens 1 stray", "unexpected argument 'stray'"),
        ("--tokens 1 --id=", "--id must not be empty"),
        ("--input-tokens 5", "--input-tokens needs --model"),
        ("--tokens 5 --model m --input-tokens 5", "count tokens twice"),
        ("--model acme --output-tokens 1e15", "a million dollars"),
        ("", "nothing to record"),
    ],
)
def test_bad_arguments_exit_2_and_record_nothing(words, cause):
    result = forge(f"budget record --change c {words}")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert not Path(".forge/timeline").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("budget", "needs a command"),
        ("budget recrod", "Did you mean 'budget record'"),
        ("buget record", "Did you mean 'budget record'"),
        ("--verison", "no command"),
        ("budget check", "give --change"),
        ("budget check --change=", "must name a change"),
        ("budget void --event x", "--reason is required"),
        ("hooks install", "takes HOST"),
        ("budget run true", "COMMAND after --"),
        ("hooks install cursor", "claude, codex, gemini"),
    ],
)
def test_usage_errors_name_the_cause(line, cause):
    result = forge(line)
    assert result.code == 2
    assert cause in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(command):
    result = forge(f"{command} --help")
    assert result.code == 0
    spellings = f"forge ({command}|{command.removeprefix('budget ')})"
    assert re.search(f"Example:\n  {spellings}", result.out)
    assert re.search(f"{spellings} ", forge("--help").out)


@pytest.mark.parametrize("program", [["forge"], ["forge-budget"], [sys.executable, "-m", "forge"]])
def test_the_program_has_three_names(program):
    assert (
        subprocess.check_output([*program, "--version"], text=True)
        == f"forge-budget {__version__}\n"
    )


def test_an_ascii_terminal_gets_a_verdict():
    plain = {**os.environ, "PYTHONIOENCODING": "ascii"}
    result = forge_process("budget record --change café --tokens 2 --max-tokens 1", env=plain)
    assert result.code == 1
    assert "Budget[caf\\xe9]" in result.out
    assert "BUDGET EXCEEDED - tokens 2/1" in result.out
    assert "########" in forge_process("budget status", env={**plain, "FORGE_MAX_TOKENS": "1"}).out


def test_an_ascii_locale_gives_no_fresh_allowance():
    record("--tokens 1", "café")
    forge("policy set --change café --max-tokens 1")
    locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = forge_process("budget run --change café -- forge budget record --tokens 1", env=locale)
    assert (result.code, totals("café").tokens) == (1, 2)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("budget check --change c", 0),
        ("budget check --change c --max-tokens 1", 1),
        ("timeline", 0),
    ],
)
def test_a_closed_pipe_keeps_the_exit_code(line, code):
    record("--tokens 2")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["forge", *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


def test_a_bug_is_exit_3_and_no_traceback(monkeypatch, capsys):
    monkeypatch.setattr("forge.budget.check.try_check", lambda *_: 1 / 0)
    assert main(["budget", "check", "--change", "c"]) == 3
    printed, log = capsys.readouterr().err, Path.home() / ".local/state/forge-budget/crash.log"
    assert "ZeroDivisionError" in printed
    assert ("Traceback" in printed, str(log) in printed) == (False, True)
    assert "budget_check.py" in log.read_text()


def test_an_unwritable_store_is_exit_3_and_says_the_spend_was_not_kept():
    Path(".forge").write_text("a file in the way")
    result = record("--tokens 1")
    assert result.code == 3
    assert "was not kept" in result.err


@pytest.mark.parametrize("name", ["a b; rm -rf $HOME", "it's", "-x", "esc\x1b[31m\nline", "café"])
def test_the_printed_reset_command_works_in_a_shell(name):
    result = record("--tokens 2 --max-tokens 1", name)
    assert result.out.count("\n") == 2
    assert "\x1b" not in result.out
    subprocess.run(["bash", "-c", result.out.partition("resets with: ")[2]], check=True)
    assert totals(name) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("budget check --change c", {"structlog", "yaml", "tomlkit", "msgspec"}),
        ("budget record --change c --model claude-sonnet-4-5 --input-tokens 5", {"yaml", "jinja2"}),
    ],
)
def test_a_command_imports_only_what_it_uses(line, unwanted):
    record("--model claude-sonnet-4-5 --input-tokens 5")
    trace = forge_process(line, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).err
    imported = {row.rpartition("|")[2].strip() for row in trace.splitlines()}
    assert "docopt" in imported
    assert not imported & {*unwanted, "genai_prices", "psycopg", "websockets", "tqdm"}


def test_nothing_on_the_import_path_needs_posix():
    program = (
        "import sys, pkgutil, importlib, subprocess, psutil, forge\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'pwd', 'grp', 'pty', 'resource']))\n"
        "for module in pkgutil.walk_packages(forge.__path__, 'forge.'):\n"
        "    if module.name != 'forge.__main__': print(importlib.import_module(module.name))"
    )
    assert "forge.run.child" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_repeated_id_with_another_model_is_no_retry():
    flags = "--id once --input-tokens 5 --model"
    assert [record(f"{flags} {model}").code for model in ("gpt-4o", "gpt-4o", "o3")] == [0, 0, 2]
    assert totals().tokens == 5


def test_check_says_when_the_latest_session_is_stopped():
    configure("[session]\nmax_tokens = 1")
    record("--tokens 2 --session night")
    result = check()
    assert (result.code, "night" in result.err) == (0, True)


def test_check_and_status_warn_about_a_day_alike():
    configure("[budget]\nwarn_at = 0.9\n[daily]\nmax_usd = 10")
    write("policies/c.toml", "[budget]\nwarn_at = 0.1")
    record("--usd 5")
    assert [each["status"] for each in check("--json").json["ceilings"]] == ["ok"]
    assert "warning" not in forge("budget status --json").out


def test_no_full_stop_follows_a_command_that_a_person_will_copy():
    assert forge("budget check --global").err.endswith(": forge init --global\n")
