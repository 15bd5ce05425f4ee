"""Reports and the status as history grows, on both stores, and rebuilding a lost index."""

import json
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import psycopg

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.timing import Case, interleaved, print_table, run
from forge.reports.breakdown import FIELDS
from tests.support.postgres import Server

_PARSE = """
import json, sys
for name in sys.argv[1:]:
    for line in open(name, "rb"):
        json.loads(line)
"""
_RECORD = ("forge", "budget", "record", "--change", "change-1", "--tokens", "600")
#: This has the next command work the tables out again from the events.
_REPLAY = (
    "TRUNCATE forge.totals, forge.counted;"
    "UPDATE forge.version SET replayed_project = '', replayed_position = 0"
)
#: Each command, and what it aims for.
_REPORTS = {
    **{f"report --by {field}": "3x" for field in FIELDS},
    "report --by actor,month": "",
    "report --by model --since yesterday": "",
    "report --by model --since 7d": "",
    "report --format html": "2,000 ms",
    "report --format html --since 7d": "2,000 ms",
    "status": "3x",
    "statusline": "3x",
}


def embedded_store(bench: Bench) -> None:
    _reports("Reports, embedded", {n: Case([], folder) for n, folder in bench.projects.items()})


def shared_store(bench: Bench) -> None:
    with Server.running() as server:
        clones = {n: _copy_to(server, each, bench.scratch) for n, each in bench.projects.items()}
        _reports("Reports, PostgreSQL", clones)


def rebuilding(bench: Bench) -> None:
    size, folder = max(bench.projects.items())
    timeline = map(str, folder.glob(".forge/timeline/*.jsonl"))
    cases = {
        "`json.loads` on every line": Case([sys.executable, "-c", _PARSE, *timeline], folder),
        "Rebuilding the index": Case(_RECORD, folder, partial(_drop_index, folder)),
    }
    timings = interleaved(cases, 5)
    baseline = timings["`json.loads` on every line"]
    rows = [[name, *timing.cells(), timing.ratio_to(baseline)] for name, timing in timings.items()]
    print_table(f"Reading {size:,} events", ["", "ms", "peak MB", "ratio"], rows)


def _reports(title: str, starts: Mapping[int, Case]) -> None:
    """Compare two histories. The command of each of `starts` goes before that of the report."""
    rows = []
    for line, aim in _REPORTS.items():
        command = f"forge {line}".split()
        cases = {
            str(size): Case([*start.command, *command], start.folder)
            for size, start in starts.items()
        }
        small, large = interleaved(cases, 7).values()
        rows.append([f"`{line}`", small.cells()[0], *large.cells(), aim, large.ratio_to(small)])
    sizes = [f"ms at {size:,}" for size in starts]
    print_table(title, ["", *sizes, "peak MB", "aim", "result"], rows)


def _copy_to(server: Server, project: Path, scratch: Path) -> Case:
    """Load a project's events into a new database, and return how to run a command against it."""
    database = server.new_database()
    url, clone = server.url(database=database), scratch / database
    clone.mkdir()
    (clone / "forge.toml").write_text(f'{data.POLICY}[store]\nproject = "shop"\n')
    start = Case(["env", f"FORGE_STORE_URL={url}"], clone)
    run(Case([*start.command, *_RECORD], clone))  # This creates the schema.
    statement = "COPY forge.events (project, id, change, event, line) FROM STDIN"
    with psycopg.connect(url) as connection, connection.cursor().copy(statement) as copy:
        for path in sorted(project.glob(".forge/timeline/*.jsonl")):
            with open(path) as lines:
                for line in lines:
                    event = json.loads(line)
                    copy.write_row(
                        ["shop", event["id"], event["change"], event["event"], line[:-1]]
                    )
    server.sql("ANALYZE", database=database)
    server.sql(_REPLAY, database=database)
    run(Case([*start.command, *_RECORD], clone))
    server.sql("VACUUM ANALYZE", database=database)
    return start


def _drop_index(folder: Path) -> bytes:
    (folder / ".forge/index.sqlite").unlink(missing_ok=True)
    return b""
