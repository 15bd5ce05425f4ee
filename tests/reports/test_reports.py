"""`status`, `report` and `timeline`."""

import csv
import io
import os
import pty
import subprocess

import pytest

from forge.reports.breakdown import FIELDS
from tests.reports.pages import Page
from tests.support import REPOSITORY, configure, events, forge, program, record, write
from tests.support.agents import ClaudeSession

HOSTILE = '=1+1|<script>alert("x")</script>\n\x1b[31m[a](http://b) @team \\'


def report(flags):
    return forge(f"budget report --json {flags}").json


def test_status_shows_ceilings_burn_rate_and_time_left(either_store, set_clock):
    configure("[budget]\nmax_usd = 10\n[daily]\nmax_usd = 100")
    set_clock("2027-05-01T12:00Z")
    record("--usd 11", "old")
    set_clock("2027-05-02T12:00Z")
    record("--usd 2")
    set_clock("2027-05-02T12:30Z")
    status = forge("budget status --json").json
    assert [
        (c["change"], c["status"], c["per_hour"]["usd"], c["seconds_left"])
        for c in status["changes"]
    ] == [
        ("old", "exceeded", 0, 0),
        ("c", "ok", 4, 7200),
    ]
    assert (status["daily"]["usd"], status["monthly"]["usd"]) == (2, 13)
    lines = [" ".join(line.split()) for line in forge("budget status").out.splitlines()]
    assert "change c █░░░░░░░ 20% $2.00 of $10.00 2h 00m" in lines
    assert "today ░░░░░░░░ 2% $2.00 of $100.00" in lines
    assert "| change old | ████████ 110% |" in forge("budget status --format markdown").out


def test_a_session_stop_shows_in_status_and_when_steering(either_store, set_clock):
    configure("[session]\nmax_usd = 1")
    set_clock("2027-05-01T11:00Z")
    record("--usd 5 --session old")
    set_clock("2027-05-02T02:00Z")
    record("--usd 0.75 --session s:1", "a:b")
    record("--usd 0.75 --session s:1")
    set_clock("2027-05-02T11:30Z")
    record("--usd 0.25 --session live", "other")
    set_clock("2027-05-02T12:00Z")
    sessions = forge("budget status --json").json["sessions"]
    assert [(s["session"], s["usd"], s["status"], s["seconds_left"]) for s in sessions] == [
        ("s:1", 1.5, "exceeded", 0),
        ("live", 0.25, "ok", 5400),
    ]
    narrowed = " ".join(forge("budget status --change a:b").out.split())
    assert "session s:1 ████████ 150% $1.50 of $1.00 stopped" in narrowed
    assert "live" not in narrowed
    metrics = forge("budget status --format prometheus").out
    labels = f'scope="session",project="{events()[0]["project"]}",session="s:1"'
    assert f"forge_budget_exceeded{{{labels}}} 1" in metrics
    for command in ("budget reset", "policy set --max-usd 40"):
        assert "session 's:1' is still over budget" in forge(f"{command} --change c").err
        assert "still over" not in forge(f"{command} --change other").err


def test_events_can_be_selected_by_session_and_up_to_the_last_date(either_store):
    record("--usd 1 --session a")
    record("--usd 2 --session b")
    assert [row["usd"] for row in report("--session b --until 9999-12-31")] == [2]
    assert forge("timeline --json --session a").json["usd"] == 1


def test_a_damaged_ledger_hides_no_other_change_and_never_shows_as_zero():
    write(".forge/changes/a/budget.yaml", "tokens: 1")
    record("--usd 1")
    for flags, shown in (("", ["c"]), ("--change a", [])):
        result = forge(f"budget status --json {flags}")
        assert (result.code, [c["change"] for c in result.json["changes"]]) == (3, shown)
        assert "budget.yaml is damaged" in result.err
    assert "from a damaged ledger" in forge("budget reset --change a").out


def test_status_lists_an_unadopted_ledger_and_a_change_with_a_broken_file():
    write(".forge/changes/a%2Fb/budget.yaml", "tokens: 7\nusd: 0\ntool_calls: 0\nrecords: 1")
    write("policies/a/b.toml", "broken")
    result = forge("budget status --json")
    assert result.code == 2
    assert [(c["change"], c["tokens"], c["status"]) for c in result.json["changes"]] == [
        ("a/b", 7, "unjudged")
    ]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_only_for_terminals_that_want_it(monkeypatch, no_color, coloured):
    configure("[budget]\nmax_usd = 0")
    record("--usd 1")
    assert "\x1b" not in forge("budget status").out
    monkeypatch.setenv("NO_COLOR", no_color)
    terminal, device = pty.openpty()
    subprocess.run(["forge", "budget", "status"], stdout=device, check=True)
    assert (b"\x1b[31m" in os.read(terminal, 8192)) == coloured


def test_promtool_accepts_the_metrics():
    configure("[budget]\nmax_usd = 1\n[daily]\nmax_tokens = 5")
    for name in ("c", HOSTILE, "a\nb", "a\\nb"):
        record("--usd 1.000000001", name)
    metrics = forge("budget status --format prometheus").out
    assert (
        'forge_budget_spent_usd{scope="change",project="shop",change="c"} 1.000000001\n' in metrics
    )
    assert len(set(metrics.splitlines())) == len(metrics.splitlines())
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.encode(), check=True)


@pytest.mark.parametrize("field", FIELDS)
def test_voids_are_subtracted_and_resets_are_not(either_store, field):
    record("--usd 1 --tokens 5 --tool-calls 1 --actor ada")
    forge("budget reset --change c")
    record("--usd 400 --model m --tool t --session s --actor bob")
    record("--usd 0.000000002 --actor ada")
    forge("budget void --reason wrong --event", events("record")[1]["id"])
    (row,) = report(f"--by {field}")
    assert field in row
    assert [row[k] for k in ("tokens", "usd", "usd_nanos", "tool_calls", "records")] == [
        5,
        1.000000002,
        1_000_000_002,
        1,
        2,
    ]


def test_several_fields_make_a_column_each_in_every_format(either_store, set_clock):
    for moment, actor, usd in (("01-31", "ada", 3), ("02-01", "bob", 4), ("02-02", "ada", 2)):
        set_clock(f"2027-{moment}T12:00Z")
        record(f"--usd {usd} --actor {actor}")
    expected = [["ada", "2027-01", "3.00"], ["ada", "2027-02", "2.00"], ["bob", "2027-02", "4.00"]]
    line = "budget report --by actor,month --format"
    assert [row.split() for row in forge(f"{line} table").out.splitlines()[2:]] == [
        *([actor, month, f"${usd}"] for actor, month, usd in expected),
        ["(total)", "$9.00"],
    ]
    rows = csv.DictReader(io.StringIO(forge(f"{line} csv").out))
    assert [[row["actor"], row["month"], row["usd"]] for row in rows] == expected
    assert "| bob | 2027-02 | \\$4.00 |" in forge(f"{line} markdown").out
    assert "| (total) |  | \\$9.00 |" in forge(f"{line} markdown").out
    page = Page("--by actor,month").text
    assert "By actor, month" in page
    assert "bob 2027-02$4.00" in page
    assert [(row["month"], row["actor"]) for row in report("--by Month,actor")] == [
        ("2027-01", "ada"),
        ("2027-02", "bob"),
        ("2027-02", "ada"),
    ]


def test_weeks_begin_on_monday_and_belong_to_the_year_of_their_thursday(set_clock):
    configure('[settings]\ntimezone = "Asia/Kolkata"')
    for moment in ("2026-12-31T18:29Z", "2027-01-03T18:29Z", "2027-01-03T18:30Z"):
        set_clock(moment)
        record("--usd 1")
    assert [(row["week"], row["month"]) for row in report("--by week,month")] == [
        ("2026-W53", "2026-12"),
        ("2026-W53", "2027-01"),
        ("2027-W01", "2027-01"),
    ]


def test_the_personal_history_names_each_project_and_host(project, monkeypatch):
    assert forge("init --global --no-hooks").code == 0
    configure("")
    forge("budget import claude --change c", REPOSITORY / "tests/data/captures/claude/plain")
    monkeypatch.chdir(write(project.parent / "blog/forge.toml", "").parent)
    record("--usd 2")
    assert [(row["project"], row["host"]) for row in report("--global --by project,host")] == [
        ("blog", None),
        ("shop", "claude"),
    ]
    assert [row["project"] for row in report("--by project")] == ["blog"]
    assert "project=shop" in forge("timeline --global").out
    assert "project=" not in forge("timeline").out


def test_a_closed_change_stays_in_reports_and_its_closing_can_be_selected(either_store):
    record("--usd 1")
    forge("budget reset --change c")
    record("--usd 2")
    forge("budget close --change c")
    assert [(row["change"], row["usd"]) for row in report("")] == [("c", 3)]
    assert len(events("reset")) == 2
    (_, line) = forge("timeline --event close").out.splitlines()
    assert "budget.reset     c: closed actor=" in line


def test_grants_revocations_and_trips_say_what_happened(either_store):
    configure("[budget]\nmax_usd = 1\n[breaker]\nmax_repeats = 2")
    record("--usd 2")
    forge("budget grant --change c --usd 5 --reason release")
    forge("budget void --reason mistake --event", events("grant")[0]["id"])
    session = ClaudeSession()
    for number in range(3):
        call = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": f"t{number}"}
        session.hook("PreToolUse", **call)
    for kind, words in {
        "grant": "c: raised max_usd from 1.00 to 7.00 reason=release",
        "budget.revoke": "c: took back 6.00 of max_usd for change c voids=",
        "tripped": "the same Bash call was made 2 times in a row",
    }.items():
        (_, line) = forge(f"timeline --event {kind}").out.splitlines()
        assert words in line


def test_cache_reads_subagents_and_estimates_stand_apart():
    forge("budget import claude --change c", REPOSITORY / "tests/data/captures/claude/subagent")
    record("--model acme --input-tokens 1000")
    (row,) = report("")
    assert (row["cache_read_tokens"], row["subagent_tokens"], row["estimated_usd"]) == (
        6021,
        4185,
        0.015,
    )


def test_dates_are_whole_days_in_the_configured_zone(set_clock):
    configure('[settings]\ntimezone = "Asia/Tokyo"')
    for moment, tokens in (
        ("2027-01-10T14:59Z", 1),
        ("2027-01-10T15:01Z", 10),
        ("2027-01-11T15:01Z", 100),
    ):
        set_clock(moment)
        record(f"--tokens {tokens}")
    assert [row["day"][-2:] for row in report("--by day")] == ["10", "11", "12"]
    for flags, tokens in {
        "--until 2027-01-11": 11,
        "--since 2027-01-11 --until 2027-01-11": 10,
        "--since 2027-01-11T00:00": 110,
        "--since 2027-01-11T00:00Z": 100,
        "--since yesterday": 110,
        "--since 2h": 100,
    }.items():
        assert report(flags)[0]["tokens"] == tokens, flags


@pytest.mark.parametrize(
    ("line", "accepted"),
    [
        ("budget report --by colour", "no field 'colour'. Give one of change, hour, day, week"),
        ("budget report --by actor,mnth", "no field 'mnth'; the nearest is month"),
        ("budget report --by actor,", "'actor,' lacks a field"),
        ("budget report --by day,Day", "day twice"),
        ("budget report --format pdf", "table, json, csv, markdown, html"),
        ("budget report --since 01/02/2027", "2026-12-25"),
        ("budget report --until 2027-02-30", "yesterday"),
        ("timeline --event deadbeef", "whole id"),
        ("budget report --since 2027-02-01 --until 2027-01-01", "earlier than"),
        ("budget status --format csv", "prometheus"),
        ("timeline --event spend", "budget.record"),
        ("timeline --last few", "--last"),
    ],
)
def test_a_bad_date_or_field_lists_what_is_accepted(line, accepted):
    assert forge(line).code == 2
    assert accepted in forge(line).err


def test_the_timeline_filters(either_store):
    for tokens in (1, 2, 3):
        record(f"--tokens {tokens} --max-tokens 2")
    record("--tokens 9", "other")
    assert forge("timeline --json --change c --event record --last 1").json["tokens"] == 3
    assert forge("timeline --json --event", events()[1]["id"]).json["tokens"] == 2
    assert "tokens 3/2" in forge("timeline --event budget.exceeded").out
    assert forge("timeline --since 2099-01-01").out == ""


def test_users_text_stays_text_in_every_format():
    configure("[budget]\nmax_usd = 0")
    forge(
        "budget record --usd 1",
        *(f"--{name}={HOSTILE}" for name in ("change", "model", "note", "actor")),
    )
    assert "\x1b" not in forge("status").out
    for line in ("timeline", "budget report --by model"):
        assert "\\n\\x1b[31m" in forge(line).out
    for line in ("budget status", "budget report --by model"):
        row = next(r for r in forge(f"{line} --format markdown").out.splitlines() if "script" in r)
        assert (
            '=1+1\\|&lt;script&gt;alert("x")&lt;/script&gt;\\\\n\\\\x1b\\[31m\\[a\\](http\\://b)'
            in row
        )
    (row,) = csv.DictReader(io.StringIO(forge("budget report --by model --format csv").out))
    assert (row["model"][:6], row["usd"]) == ("'=1+1|", "1.00")
    assert report("--by model")[0]["model"] == HOSTILE
    page = Page()
    assert '<script>alert("x")</script>' in page.text
    assert not [
        tag for tag, attributes in page.tags if tag == "script" or {"src", "href"} & {*attributes}
    ]


@pytest.mark.parametrize("style", ["table", "json", "csv", "markdown"])
def test_an_empty_project_has_an_empty_report(style):
    first_line = {"json": "[]", "csv": "change,tokens,usd,usd_nanos,tool_calls,records"}
    assert forge(f"budget report --format {style}").out.startswith(first_line.get(style, "Nothing"))
