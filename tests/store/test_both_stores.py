"""One suite for both stores."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from forge.budget.opening import open_budgets
from forge.core.context import Context
from forge.core.events import Line, total_fields
from forge.core.spend import Spend
from forge.project.roots import find_project
from tests.support import (
    check,
    configure,
    events,
    forge,
    in_parallel,
    record,
    timeline_file,
    totals,
    write,
)
from tests.support.agents import ClaudeSession

pytestmark = pytest.mark.usefixtures("either_store")


def void(event_id):
    return forge("budget void --reason wrong --event", event_id)


@pytest.mark.slow
def test_no_update_is_lost():
    in_parallel(
        "from forge.cli import main\n"
        "for _ in range(50): assert main('budget record --change c --usd 0.01'.split()) == 0",
        range(8),
    )
    assert totals() == (0, 4 * 10**9, 0, 400)
    assert [event["total_records"] for event in events("record")] == list(range(1, 401))


@pytest.mark.slow
def test_after_resets_race_a_record_the_ledger_equals_a_replay():
    program = (
        "import sys; from forge.cli import main\n"
        "for _ in range(20): assert main(f'budget {sys.argv[1]} --change c'.split()) == 0"
    )
    in_parallel(program, ["reset", "reset", "record --usd 1"])
    dollars = 0
    for event in events():
        dollars = 0 if event["event"] == "budget.reset" else dollars + 1
        assert event["total_usd_nanos"] == dollars * 10**9
    with open(".forge/changes/c/budget.yaml") as ledger:
        assert f"usd: {dollars}.00" in ledger.read()


def as_written(event):
    """PostgreSQL adds the role that stored an event."""
    return {name: value for name, value in event.items() if name != "db_user"}


def test_an_id_counts_once_in_its_change_even_after_a_reset():
    record("--tokens 5 --id k")
    assert "already recorded" in record("--tokens 5 --id k").err
    assert record("--tokens 5 --id k --max-tokens 1").code == 1
    assert totals() == (5, 0, 0, 1)
    forge("budget reset --change c")
    record("--tokens 5 --id k")
    record("--tokens 5 --id k", "other")
    assert (totals(), totals("other")) == ((0, 0, 0, 0), (5, 0, 0, 1))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("--tokens 5", "--tokens 6"),
        ("--tokens 5", "--tokens 5 --usd 1"),
        ("--model m --input-tokens 5", "--model m --output-tokens 5"),
    ],
)
def test_an_id_with_other_amounts_is_an_error(first, second):
    record(f"{first} --id k")
    assert record(f"{first} --id k").code == 0
    assert record(f"{second} --id k").code == 2
    assert totals().records == 1


def test_a_ledger_with_no_timeline_simply_carries_on():
    write(".forge/changes/c/budget.yaml", "tokens: 1200\nusd: 0.42\ntool_calls: 37\nrecords: 5\n")
    assert totals() == (1200, 420_000_000, 37, 5)
    assert "tokens=1201 usd=0.42 tool_calls=37 (records=6)" in record("--tokens 1").out
    assert [event["event"] for event in events()] == ["budget.adopted", "budget.record"]


def test_an_amount_that_would_overflow_a_total_is_refused():
    write(".forge/changes/c/budget.yaml", f"tokens: {2**63 - 2}\nusd: 0\ntool_calls: 0\nrecords: 1")
    assert record("--tokens 2").code == 2
    assert record("--tokens 1").code == 0
    assert totals().tokens == 2**63 - 1


def test_one_wrong_record_is_voided_everywhere_and_both_events_stay():
    configure("[budget]\nmax_usd = 25\n[session]\nmax_usd = 25\n[daily]\nmax_usd = 100")
    record("--usd 4 --session s")
    assert record("--usd 400 --session s").code == 1
    assert check(change="other").code == 1
    wrong = events("record")[1]["id"]
    assert wrong in forge("timeline --last 5").out
    assert void(wrong).code == 0
    assert (check("--session s").code, totals()) == (0, (0, 4 * 10**9, 0, 1))
    assert [event["usd"] for event in events() if "usd" in event] == [4, 400, -400]


def test_void_takes_one_record_once():
    record("--usd 1")
    forge("budget reset --change c")
    record("--usd 2")
    record("--usd 3")
    _, reset, later, _ = (event["id"] for event in events())
    assert void(later).code == 0
    for event_id, cause in (
        (later, "already voided"),
        (reset, "only a budget.record"),
        ("nothing", "no event"),
    ):
        assert void(event_id).code == 2
        assert cause in void(event_id).err
    assert totals() == (0, 3 * 10**9, 0, 1)


def test_a_void_after_a_reset_refunds_all_but_the_ledger():
    configure("[daily]\nmax_usd = 100\n[session]\nmax_usd = 100")
    record("--usd 400 --session s")
    forge("budget reset --change c")
    assert record("--usd 4 --session s").code == 1
    typo = events("record")[0]["id"]
    assert (void(typo).code, void(typo).code) == (0, 2)
    for _ in range(2):
        result = check("--session s --json")
        assert [ceiling["spent"] for ceiling in result.json["ceilings"]] == [4, 4]
        assert (result.code, result.err, totals()) == (0, "", (0, 4 * 10**9, 0, 1))
        assert forge("budget report --json").json[0]["usd"] == 4
        Path(".forge/index.sqlite").unlink(missing_ok=True)


def test_appending_an_event_whose_id_is_stored_does_nothing():
    record("--usd 1 --id k")
    (stored,) = events()
    new = stored | {"id": "new", "key": "l", **total_fields(Spend(0, 2 * 10**9, 0, 2), 0)}
    context = Context.of_process()
    store = open_budgets(find_project(context), context).main.store
    for batch in ([stored], [stored, new, new], [new]):
        with store.transaction() as transaction:
            transaction.append([Line(event, json.dumps(event)) for event in batch])
    assert store.stored_ids([stored["id"], "new", "other"]) == {stored["id"], "new"}
    copies = [*map(json.loads, timeline_file().read_text().splitlines())]
    assert (
        [*map(as_written, events())]
        == [*map(as_written, copies)]
        == [*map(as_written, (stored, new))]
    )
    assert forge("budget report --json").json[0]["usd"] == totals().records == 2


def test_a_store_knows_when_a_session_began_and_where_it_last_spent():
    configure("[budget]\nmax_usd = 5")
    session = ClaudeSession()
    record(f"--usd 1 --session {session.id}", "later")
    record("--usd 1 --session unhooked", "other")
    context = Context.of_process()
    store = open_budgets(find_project(context), context).main.store
    assert store.session_history(session.id) == (as_written(events("started")[0]), "later")
    assert store.session_history("unhooked") == (None, "other")
    assert [*map(store.latest_session, ("later", None, "none"))] == [session.id, "unhooked", None]


def test_a_week_begins_on_monday(set_clock):
    def on(day, line):
        set_clock(f"2027-03-{day:02}T12:00Z")
        return forge(line)

    configure("[weekly]\nmax_usd = 10")
    sunday, monday, last = (on(day, f"budget record --change {day} --usd 6") for day in (7, 8, 14))
    assert (sunday.code, monday.code, last.code) == (0, 0, 1)
    assert "weekly usd 12.00/10.00 (until 2027-03-15 00:00 UTC)" in last.out
    assert on(14, "budget status --json").json["weekly"]["period"] == "2027-W10"
    assert on(14, "budget grant --change c --scope weekly --usd 1 --reason r").code == 0
    assert "week $12.00/13.00" in on(14, "statusline").out
    assert "weekly" in on(14, "policy show --change c").out
    assert on(15, "budget check --change c --json").out.count('"spent": 0') == 1


def test_void_refunds_the_records_own_day(set_clock):
    configure("[daily]\nmax_usd = 5")
    set_clock("2027-03-01T12:00Z")
    record("--usd 4")
    set_clock("2027-03-02T12:00Z")
    record("--usd 6")
    void(events("record")[0]["id"])
    assert "daily usd 6.00/5.00" in check().out


def test_a_new_branch_is_no_fresh_allowance_and_a_reset_no_refund():
    configure("[session]\nmax_usd = 3")
    record("--usd 2 --session s", "one")
    forge("budget reset --change one")
    result = record("--usd 2 --session s", "two")
    assert result.out.splitlines()[1] == (
        "BUDGET EXCEEDED — session usd 4.00/3.00 (until the session ends). STOP and escalate "
        "to a human; a human raises max_usd under [session] in forge.toml"
    )
    assert record("--usd 2 --session new", "two").code == 0


def test_a_day_begins_in_the_configured_zone(set_clock):
    configure('[daily]\nmax_usd = 1\n[settings]\ntimezone = "Asia/Tokyo"')
    for moment in ("2027-01-10T14:59Z", "2027-01-10T15:01Z"):
        set_clock(moment)
        assert record("--usd 1").code == 0
    assert (
        "daily usd 1.01/1.00 (until 2027-01-12 00:00 Asia/Tokyo)" in record("--usd 0.01", "d").out
    )


@pytest.mark.parametrize(
    ("scope", "zone", "start", "hours"),
    [
        ("daily", "America/New_York", "2027-03-14T05:00Z", 23),
        ("daily", "America/New_York", "2027-11-07T04:00Z", 25),
        ("daily", "America/Santiago", "2026-09-06T04:00Z", 23),  # a day with no midnight
        ("daily", "Australia/Lord_Howe", "2027-04-03T13:00Z", 24.5),
        ("daily", "Asia/Kathmandu", "2027-01-01T18:15Z", 24),
        ("monthly", "Europe/Berlin", "2027-02-28T23:00Z", 31 * 24 - 1),
    ],
)
def test_periods_are_right_across_clock_changes(set_clock, scope, zone, start, hours):
    configure(f'[{scope}]\nmax_tokens = 100\n[settings]\ntimezone = "{zone}"')
    first, tick = datetime.fromisoformat(start), timedelta(microseconds=1)
    end, spent = first + timedelta(hours=hours), []
    for moment in (first - tick, first, end - tick, end):
        set_clock(moment.isoformat())
        spent.append(record("--tokens 1 --json").json["ceilings"][0]["spent"])
    assert spent == [1, 1, 2, 1]
    set_clock(start)
    assert check("--json").json["ceilings"][0]["spent"] == 2


def test_each_warning_and_crossing_is_one_event():
    def alerts():
        return [(e["event"][7:], e["limit"]) for e in events() if "limit" in e]

    configure("[budget]\nmax_tokens = 10\nwarn_at = 0.8")
    statuses = [record(f"--tokens {n} --json").json["status"] for n in (7, 1, 1, 2, 1)]
    assert statuses == ["ok", "warning", "warning", "exceeded", "exceeded"]
    assert alerts() == [("warning", 10), ("exceeded", 10)]
    record("--tokens 0 --max-tokens 5")
    record("--tokens 0 --max-tokens 5")
    forge("budget reset --change c")
    record("--tokens 11")
    assert alerts()[2:] == [("exceeded", 5), ("exceeded", 10)]


def test_hostile_text_stays_text():
    name = "x'); DROP TABLE forge.events; --\\ \"%s $1 é"
    for _ in range(2):
        assert (
            forge(
                "budget record --tokens 1",
                *(f"--{k}={name}" for k in ("change", "id", "session", "note")),
            ).code
            == 0
        )
    assert totals(name) == (1, 0, 0, 1)
    assert forge("timeline --json", f"--change={name}").json["note"] == name


def test_a_record_that_blocks_every_change_by_itself_suggests_its_void():
    configure("[daily]\nmax_usd = 100")
    assert "void" not in record("--usd 60").err + record("--usd 60").err
    assert forge(record("--usd 400").err.partition("undo it with: forge ")[2]).code == 0
    assert totals().usd_nanos == 120 * 10**9


def test_an_alert_names_who_spent():
    record("--usd 2 --max-usd 1 --actor ada")
    assert [event["actor"] for event in events("exceeded")] == ["ada"]
