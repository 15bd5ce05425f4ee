"""Reports from a store's totals say what a plain pass over the timeline says."""

import json
import random
import shutil
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from forge.core import clock
from forge.reports.breakdown import FIELDS
from forge.store.totals import amounts_of
from tests.support import (
    events,
    forge,
    in_parallel,
    record,
    timeline_file,
    totals,
    write,
)
from tests.support.agents import claude_row

INDEX = Path(".forge/index.sqlite")
START = datetime(2027, 3, 25, tzinfo=UTC)  # A month ends, and clocks change, within two weeks.
ZONES = ("UTC", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Lord_Howe", "America/St_Johns")
NAMES = ("a", "b", "null", "o'k\\%_\"", "é,[~]")
SUMMED = ("tokens", "usd_nanos", "tool_calls", "cache_read_tokens")
EXTRA = ("records", "subagent_tokens", "subagent_usd_nanos", "estimated_usd_nanos")


@pytest.fixture
def events_read(monkeypatch):
    """The events that reports have had to read one by one."""
    read = []

    def noting(event):
        read.append(event)
        return amounts_of(event)

    monkeypatch.setattr("forge.reports.breakdown.amounts_of", noting)
    return read


@pytest.fixture
def short_pages(monkeypatch):
    """Rebuilds, pages and searches move in steps that a few events fill."""
    monkeypatch.setattr("forge.store.local.replay.BATCH_LINES", 3)
    monkeypatch.setattr("forge.store.postgres.queries.PAGE_EVENTS", 10)
    monkeypatch.setattr("forge.store.postgres.queries.SEARCHED_POSITIONS", 50)


def report(fields="change", *flags):
    result = forge(f"budget report --json --by {fields}", *flags)
    assert result.code == 0, result
    return {
        tuple(row[field] for field in fields.split(",")): [row[name] for name in SUMMED + EXTRA]
        for row in result.json
    }


def plain_pass(history, fields, zone, chosen):
    """The same rows, worked out with none of the code under test."""
    rows = defaultdict(Counter)
    for event in history:
        if event["event"] not in ("budget.record", "budget.void"):
            continue
        moment = datetime.fromisoformat(event["spent_at"])
        if not chosen.get("since", moment) <= moment < chosen.get("until", START.replace(2099)):
            continue
        if any(event.get(name) != chosen[name] for name in {"change", "session"} & chosen.keys()):
            continue
        periods = {"hour": "%Y-%m-%dT%H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
        labels = event | {name: f"{moment.astimezone(zone):{at}}" for name, at in periods.items()}
        rows[tuple(map(labels.get, fields))].update(
            {name: event.get(name, 0) for name in SUMMED},
            records=1 if event["event"] == "budget.record" else -1,
            subagent_tokens=event["tokens"] * ("agent" in event),
            subagent_usd_nanos=event["usd_nanos"] * ("agent" in event),
            estimated_usd_nanos=event["usd_nanos"] * event.get("price_estimated", False),
        )
    return {
        names: [row[name] for name in SUMMED + EXTRA]
        for names, row in rows.items()
        if any(row.values())
    }


def some_moment(chance):
    """Often one that begins a day or a quarter of an hour, or lies just beside that."""
    step = chance.choice([timedelta(days=1), timedelta(minutes=15), timedelta(seconds=1)])
    moment = START + chance.randrange(timedelta(days=12) // step) * step
    return moment + timedelta(microseconds=chance.choice([0, 0, -1, 1]))


def import_late(chance, change):
    """Import a response with an old date. Its id may come again, with corrected usage."""
    number = chance.randrange(6)
    row = claude_row(f"msg_{number:024}", chance.randrange(1, 5000))
    row |= {"timestamp": clock.stamp(some_moment(chance)), "sessionId": NAMES[number % 2]}
    if number % 3 == 0:
        row |= {"isSidechain": True, "agentId": "helper"}
    log = write(f"logs/{chance.random()}.jsonl", json.dumps(row) + "\n")
    assert forge("budget import claude", log, f"--change={change}").code == 0


def take_a_step(chance):
    change, step = chance.choice(NAMES), chance.random()
    if step < 0.6:
        amounts = chance.choice(
            [
                ["--usd", chance.randrange(900) / 100, "--tokens", chance.randrange(99)],
                ["--tool-calls", 1, "--tool", chance.choice(NAMES)],
                ["--model", chance.choice(["claude-sonnet-4-5", "acme"]), "--cache-read-tokens", 7],
            ]
        )
        labels = [f"--{name}={chance.choice(NAMES)}" for name in ("actor", "session")]
        given = chance.sample(labels, chance.randrange(3))
        assert forge("budget record", f"--change={change}", *amounts, *given).code == 0
    elif step < 0.8:
        import_late(chance, change)
    elif step < 0.93:
        for event in events("record")[-chance.randrange(1, 6) :][:1]:
            forge("budget void --reason wrong --event", event["id"])
    elif step < 0.98:
        forge(chance.choice(["budget reset", "budget close"]), f"--change={change}")
    else:
        INDEX.unlink(missing_ok=True)


def compare_some_reports(chance, zone):
    history = events()
    spent = [datetime.fromisoformat(each["spent_at"]) for each in history if "spent_at" in each]
    for fields in [*zip(FIELDS), *(chance.sample(FIELDS, chance.choice([2, 3])) for _ in range(8))]:
        times = sorted({some_moment(chance), some_moment(chance), chance.choice(spent)})
        bounds = sorted(chance.sample([*times, times[0] + timedelta(minutes=7)], 2))
        filters = dict(zip(("since", "until"), bounds, strict=True))
        filters |= {"change": chance.choice(NAMES), "session": chance.choice(NAMES)}
        for chosen in ({}, {name: filters[name] for name in filters if chance.random() < 0.4}):
            flags = [f"--{name}={value}" for name, value in chosen.items()]
            expected = plain_pass(history, fields, zone, chosen)
            assert report(",".join(fields), *flags) == expected, (fields, zone, flags)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_report_equals_a_plain_pass(either_store, short_pages, set_clock, seed):
    chance, policy = random.Random(seed), Path("forge.toml")
    store_table = policy.read_text() if policy.exists() else ""
    moments = sorted(some_moment(chance) for _ in range(120))
    for number, zone in enumerate(chance.sample(ZONES, 4)):
        policy.write_text(f'{store_table}[settings]\ntimezone = "{zone}"\n')
        for moment in moments[number * 30 :][:30]:
            set_clock(moment.isoformat())
            take_a_step(chance)
        compare_some_reports(chance, ZoneInfo(zone))
    assert {"budget.void", "budget.reset"} <= {event["event"] for event in events()}


def test_a_report_reads_no_event(either_store, events_read):
    for number in range(30):
        record(f"--tokens 1 --session s{number % 2}")
    for flags in ("", "--since 2020-01-01", f"--project {events()[0]['project']}"):
        assert "By session" in forge(f"report --format html {flags}").out
        assert events_read == [], flags
    for fields in (*FIELDS, "actor,month", "project,change"):
        events_read.clear()
        assert sum(row[0] for row in report(fields, "--since=2020-01-01").values()) == 30
        assert events_read == [], fields


def test_a_local_day_needs_no_event_either(set_clock, events_read):
    write("forge.toml", '[settings]\ntimezone = "Asia/Kolkata"')
    set_clock("2027-01-10T19:00Z")
    record("--tokens 1 --actor ada")
    assert (report("actor", "--since=today")["ada",][0], events_read) == (1, [])


def test_a_deleted_month_leaves_reports_and_a_restored_one_returns(set_clock, events_read):
    for tokens, month in ((1, "01"), (10, "02"), (100, "03")):
        set_clock(f"2027-{month}-15T12:00Z")
        record(f"--tokens {tokens}")
    shutil.move(".forge/timeline/2027-01.jsonl", "january")
    assert report()["c",][0] == 110
    timeline_file().unlink()
    record("--tokens 1000")  # This begins the newest file again, under the same name.
    assert report()["c",][0] == 1010
    assert [event for event in events_read if event["event"] == "budget.record"] == []
    shutil.move("january", ".forge/timeline/2027-01.jsonl")
    assert report()["c",][0] == 1011
    record("--tokens 10000")
    assert report()["c",][0] == 11011


def test_an_index_that_is_behind_damaged_or_outdated_changes_no_report():
    record("--tokens 1")
    earlier = INDEX.read_bytes()
    record("--tokens 10")
    for content in (earlier, b"not a database"):
        INDEX.write_bytes(content)
        assert report()["c",][0] == 11
    record("--tokens 100")
    timeline_file().write_text(timeline_file().read_text().partition("\n")[2])
    assert report()["c",][0] == 110


def test_adopted_totals_are_mentioned_only_where_they_are_selected():
    write(".forge/changes/c/budget.yaml", "tokens: 7\nusd: 0\ntool_calls: 0\nrecords: 1")
    record("--tokens 1 --actor ada")
    assert [*report("actor")] == [("ada",)]
    for flags, is_mentioned in (("", True), ("--change d", False), ("--until 2020-01-01", False)):
        assert ("adopted" in forge(f"budget report {flags}").err) == is_mentioned


@pytest.mark.damages_timeline
def test_every_damaged_line_is_still_named():
    record("--tokens 1")
    with open(timeline_file(), "a") as file:
        file.write("one\ntwo\n")
    record("--tokens 1")
    assert forge("budget report").err.count("is damaged") == 2


def test_a_damaged_event_on_the_server_is_named_and_stays_in_the_totals(shared):
    record("--tokens 100")
    change_line = "UPDATE forge.events SET line = {} WHERE id = %s"
    first = [events()[0]["id"]]
    shared.sql(change_line.format("'!' || line"), first)
    record("--tokens 10")
    assert "is damaged" in forge("timeline").err
    assert report()["c",][0] == 110
    shared.sql(change_line.format("substr(line, 2)"), first)


@pytest.mark.slow
def test_parallel_clients_add_each_event_once(shared, events_read):
    in_parallel("import forge\nfor _ in range(50): forge.Budget('c').record(tokens=1)", range(4))
    assert report()["c",][0] == totals().tokens == 200
    assert events_read == []
