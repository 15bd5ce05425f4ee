"""Reports as a person reads them: rounded tables, sessions, projects and the HTML page."""

import csv
import io
import json
from pathlib import Path

import pytest

from forge import Budget
from tests.reports.pages import Page
from tests.support import configure, configure_personal, events, forge, record, write
from tests.support.agents import DOLLAR_PRICES, ClaudeSession, claude_row

FIRST, SECOND = "0199aa12-0000-7000-8000-000000000001", "0199ab34-0000-7000-8000-000000000002"


def table(flags=""):
    return forge(f"report {flags}").out.splitlines()


def by_project(flags=""):
    rows = forge(f"report --global --by project --json {flags}").json
    return {row["project"]: row["usd"] for row in rows}


def import_one(number, moment, flags="--change c", **fields):
    row = claude_row(f"msg_{number:024}", 1000) | {"timestamp": moment, "sessionId": FIRST}
    log = write(f"logs/{number}.jsonl", json.dumps(row | fields) + "\n")
    assert forge(f"budget import claude {flags}", log).code == 0


@pytest.fixture
def two_apis(project, monkeypatch):
    """Two projects whose folders are both called api have spent $1 and $2, and shop $4."""
    configure_personal("[session]\nmax_usd = 100")
    for folder, usd in (("a/work/api", 1), ("a/home/api", 2), (project, 4)):
        monkeypatch.chdir(write(project.parent / folder / "forge.toml", "").parent)
        record(f"--usd {usd} --session s{usd}", "main")


def test_a_table_is_rounded_and_aligned_and_has_no_empty_column():
    record("--usd 1204.499999 --tokens 2500000001", "結済")
    record("--usd 0.0004 --tokens 12", "cafe\u0301")
    assert table() == [
        "change     dollars  tokens",
        "-------  ---------  ------",
        "結済     $1,204.50    2.5B",
        "cafe\u0301        <$0.01      12",
        "(total)  $1,204.50    2.5B",
    ]
    assert table("--format markdown")[2] == "| 結済 | \\$1,204.50 | 2.5B |"
    assert table("--format csv")[1].startswith("結済,2500000001,1204.499999,1204499999000,0,")


def test_an_hour_is_the_local_one(set_clock):
    configure('[settings]\ntimezone = "Asia/Kathmandu"')
    for moment in ("12:14", "12:15", "13:14"):
        set_clock(f"2027-01-10T{moment}Z")
        record("--usd 1")
    assert [(row["hour"], row["usd"]) for row in forge("report --by hour --json").json] == [
        ("2027-01-10T17:00", 1),
        ("2027-01-10T18:00", 2),
    ]
    assert table("--by hour")[2].split() == ["2027-01-10", "17:00", "$1.00"]


def test_a_session_has_its_start_project_and_change(either_store, set_clock):
    set_clock("2027-01-10T12:00Z")
    record(f"--usd 1 --session {FIRST}", "early")
    import_one(1, "2027-01-08T09:30:00Z", "--change middle")
    record(f"--usd 1 --session {FIRST}", "late")
    (row,) = forge("report --by session --json").json
    name = events()[0]["project"]
    facts = {"started": "2027-01-08T09:30:00.000000Z", "project": name, "change": "late"}
    assert facts.items() <= row.items()
    (row,) = csv.DictReader(io.StringIO(forge("report --by session --format csv").out))
    assert (facts | {"session": FIRST}).items() <= row.items()
    assert table("--by session")[2].split()[:5] == [FIRST[:13], "2027-01-08", "09:30", name, "late"]
    assert forge("report --by session --change early --json").json[0]["change"] == "early"


def test_ids_that_begin_alike_are_shown_whole():
    for session in (FIRST, FIRST[:-1] + "9"):
        record(f"--usd 1 --session {session}")
    assert table("--by session")[2].startswith(FIRST)


@pytest.mark.parametrize("command", ["report", "timeline --event record"])
def test_the_start_of_a_session_s_id_is_enough(either_store, command):
    for usd, session in enumerate((FIRST, SECOND, "0199"), 1):
        record(f"--usd {usd} --session {session}")
    for typed, usd in (("0199aa", 1), ("0199ab34-0000", 2), ("0199", 3)):
        found = forge(f"{command} --json --session {typed}").json
        assert (found[0] if command == "report" else found)["usd"] == usd
    unclear = forge(f"{command} --session 0199a")
    assert (unclear.code, FIRST in unclear.err, SECOND in unclear.err) == (2, True, True)
    assert "usd" not in forge(f"{command} --json --session %").out


def test_two_projects_with_one_folder_name_stay_apart(two_apis):
    assert by_project() == {"shop": 4, "home/api": 2, "work/api": 1}
    assert by_project("--project work/api") == {"work/api": 1}
    assert by_project("--session s2") == {"home/api": 2}
    assert by_project("--project nowhere") == {}
    unclear = forge("report --global --project api")
    assert (unclear.code, "'home/api', 'work/api'" in unclear.err) == (2, True)
    assert "on main in work/api" in forge("status --global").out
    assert "root" not in events()[0]


def test_a_void_and_an_import_find_the_right_one_of_two_projects(two_apis, project):
    first = json.loads(forge("timeline --global --json").out.splitlines()[0])
    assert first["project"] == "api"
    assert forge("budget void --global --reason wrong --event", first["id"]).code == 0
    import_one(1, "2026-01-08T09:30:00Z", "--global", cwd=str(project.parent / "a/home/api"))
    spent = by_project()
    assert (spent.keys(), spent["shop"], spent["home/api"] > 2) == ({"shop", "home/api"}, 4, True)


def test_spend_that_was_stored_without_a_root_stays_with_its_project():
    configure_personal("[daily]\nmax_usd = 100")
    record("--usd 1")
    (file,) = Path.home().rglob("timeline/*.jsonl")
    event = json.loads(file.read_text())
    del event["root"]
    file.write_text(json.dumps(event) + "\n")
    record("--usd 2")
    assert by_project() == by_project("--project shop") == {"shop": 3}


def test_a_person_s_page_has_their_title_and_projects(two_apis):
    page = Page("--global").text
    assert all(text in page for text in ("Your spend", "By project", "work/api $1.00", "main shop"))
    assert "Spend in shop" in Page().text
    assert not [text for text in ("By project", "By actor", "By tool") if text in Page().text]


def test_the_page_draws_imported_spend_when_it_was_spent(set_clock):
    set_clock("2027-01-10T12:00Z")
    import_one(1, "2027-01-07T09:30:00Z")
    record("--usd 3")
    first, *rest = Page().bars
    assert first == "2027-01-07: <$0.01"
    assert rest == ["2027-01-08: $0.00", "2027-01-09: $0.00", "2027-01-10: $3.00"]
    assert "2027-01-10 12:00: $3.00" in Page("--since 30m").bars
    import_one(2, "2026-01-07T09:30:00Z")
    assert Page().bars[-1] == "2027-W01: $3.00"


def test_every_table_of_a_page_counts_a_day_that_is_cut_in_two(either_store, set_clock):
    for moment, usd in (("08T11:00", 100), ("08T13:00", 1), ("09T13:00", 2), ("10T11:00", 4)):
        set_clock(f"2027-01-{moment}Z")
        record(f"--usd {usd} --session s --model m")
    set_clock("2027-01-10T12:00Z")
    page = Page("--since 2d --until 2027-01-10T10:00")
    assert page.text.count("$3.00") == 4  # The tile, the change, the session and the model.
    assert "$100" not in page.text


def test_the_page_shows_the_ceilings_only_beside_present_spend(set_clock):
    configure("[budget]\nmax_usd = 5\n[daily]\nmax_usd = 8")
    for day in ("07", "10"):
        set_clock(f"2027-01-{day}T12:00Z")
        record("--usd 4.5")
    page = Page()
    assert ("$9.00 of $5.00stopped" in page.text, len(page.having("ceiling"))) == (True, 1)
    assert "of $5.00" not in Page("--until 2027-01-08").text


def test_a_page_with_no_dollars_or_no_spend():
    assert "Nothing was spent" in Page().text
    record("--tool-calls 3")
    assert "Tool calls by hour" in Page().text


@pytest.mark.slow
def test_the_page_stays_short_with_many_changes():
    for number in range(210):
        Budget(f"change-{number}").record(tokens=number + 1)
    page = Page()
    assert (len(page.having("more")), "For 10 further rows" in page.text) == (192, True)


def test_plan_usage_stands_apart_from_paid_dollars(monkeypatch):
    configure(DOLLAR_PRICES)
    session = ClaudeSession()
    limits = [{"kind": "five_hour", "percentUsed": 5, "resetsAt": "2099-01-01T00:00:00Z"}]
    monkeypatch.setenv("FORGE_PLAN_USAGE", json.dumps({"session": session.id, "limits": limits}))
    session.respond(100)
    session.tool()
    record("--usd 7")
    header, _, *rows, _, note = table("--by billing")
    assert header.split()[:4] == ["billing", "paid", "on", "plan"]
    assert [row.split()[:3] for row in rows] == [
        ["subscription", "$0.00", "$100.00"],
        ["paid", "$7.00", "$0.00"],
        ["(total)", "$7.00", "$100.00"],
    ]
    assert "not money paid" in note
    assert [bar for bar in Page().bars if bar.endswith("$100.00 on plan")]
