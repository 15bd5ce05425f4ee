"""The manual's examples, run as written."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import duckdb
import pytest

from forge.cli import COMMANDS
from tests.support import (
    REPOSITORY,
    SCHEMA,
    check,
    configure,
    events,
    forge,
    program,
    record,
    timeline_file,
    write,
)
from tests.support.manual import blocks, run_console

pytestmark = pytest.mark.slow

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]

WITH_OWN_TESTS = ("recipes.md", "organisation.md")


def recipe(language):
    return dict(blocks((REPOSITORY / "docs/ingestion.md").read_text()))[language]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_and_commands_exist(repository, page):
    text = page.read_text()
    for language, block in blocks(text) if page.name not in WITH_OWN_TESTS else ():
        if language == "console":
            run_console(block)
        elif language == "python":
            exec(block, {})
        elif language == "toml":
            write("forge.toml", block)
            assert forge("policy check").code == 0
    for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text().lower()
    for line in re.findall(r"forge ((?:budget|policy|hooks|org) [a-z]+[^`\n#|>]*)", text):
        command = " ".join(re.findall(r"\w+", line)[:2])
        assert command in COMMANDS
        for flag in re.findall(r"--[a-z-]+", line.partition(" -- ")[0]):
            assert flag in forge(f"{command} --help").out


def test_the_demo_runs():
    printed = subprocess.check_output(["sh", REPOSITORY / "docs/demo.sh"], text=True)
    assert "BUDGET EXCEEDED — usd 1.35/1.00" in printed


def test_the_example_policies_do_what_they_say(set_clock):
    set_clock("2030-01-31T12:00Z")
    shutil.copy(REPOSITORY / "forge.toml.example", "forge.toml")
    shutil.copytree(REPOSITORY / "policies", "policies")
    assert forge("policy check") == (0, "Valid: forge.toml and 2 change files\n", "")
    for change, limits in {
        "checkout": [200_000_000, 60, 500],
        "feat/login": [500_000, 25, 100],
        "deps/x": [200_000_000, 2, 500],
        "main": [200_000_000, 200, 500],
    }.items():
        assert [c["limit"] for c in check("--json", change).json["ceilings"]] == [
            *limits,
            100,
            400,
            1500,
            60,
            40,
        ]


def test_every_event_field_is_documented():
    page = (REPOSITORY / "docs/ingestion.md").read_text()
    fields = {
        re.sub("^(actor_)?(session|subagent|daily|weekly|monthly)_max", "max", name)
        for name in SCHEMA["properties"]
    }
    assert [
        n for n in (*fields, *SCHEMA["properties"]["event"]["enum"]) if f"`{n}`" not in page
    ] == []


@pytest.fixture
def report():
    """Spend with every kind of event in it, and an unfinished line. Gives the report by change."""
    configure("[budget]\nmax_usd = 0.01\nwarn_at = 0.5")
    write(".forge/changes/c/budget.yaml", "tokens: 1\nusd: 0.42\ntool_calls: 0\nrecords: 1")
    forge("budget import claude --change logs", REPOSITORY / "tests/data/captures/claude")
    for usd in ("0.1", "0.1", "0.000000125", "400"):
        record(f"--usd {usd} --tokens 7")
    forge("budget void --reason wrong --event", events("record")[-1]["id"])
    forge("budget reset --change logs")
    forge("policy set --change c --max-usd 3")
    with open(timeline_file(), "a") as timeline:
        timeline.write('{"schema":1,"change":"c","usd_nanos":5')
    return forge("budget report --json").json


def test_the_jq_recipe_equals_the_report(report):
    program("jq")
    summed = json.loads(subprocess.check_output(recipe("sh"), shell=True))
    assert summed == {row["change"]: row["usd_nanos"] for row in report}


def test_the_duckdb_recipe_equals_the_report_to_the_nano_dollar(report):
    summed = duckdb.connect().sql(recipe("sql")).fetchall()
    assert sorted(summed) == sorted(
        (row["change"], row["usd_nanos"], row["tokens"]) for row in report
    )
    assert ("c", 200_000_125, 21) in summed


def test_the_rsyslog_recipe_ships_every_line_untouched_and_once(project, tmp_path, set_clock):
    sink, settings = tmp_path / "sink", recipe("conf")
    for name, path in {"PROJECT": project, "STATE": tmp_path, "SINK": sink}.items():
        settings = settings.replace(name, str(path))
    command = [
        program("rsyslogd"),
        "-n",
        "-f",
        write(tmp_path / "rsyslog.conf", settings),
        "-i",
        tmp_path / "pid",
    ]

    def ship(month):
        set_clock(f"2027-{month}-01T00:00Z")
        forge("budget record --change c --usd 1 --note", "é\n" * 400)
        written = "".join(
            path.read_text() for path in sorted(Path(".forge/timeline").glob("*.jsonl"))
        )
        deadline = time.time() + 30
        while time.time() < deadline and not (sink.exists() and sink.read_text() == written):
            time.sleep(0.05)
        assert sink.read_text() == written

    Path(".forge/timeline").mkdir(parents=True)
    for months in (("01", "02"), ("02", "03")):
        with subprocess.Popen(command) as shipper:
            try:
                for month in months:
                    ship(month)
            finally:
                shipper.terminate()
