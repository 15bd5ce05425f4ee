"""A second process reads long logs and timelines, and gives the same result as the first would."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.agents import append_rows, claude_row
from tests.support import REPOSITORY, configure, forge, timeline_file, totals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reads ahead")

# The test's own process has threads, so each case runs in a new one. It counts its forks.
SETUP = """
import os, sys, threading
from forge.reading_ahead import read_ahead
os.sched_getaffinity = lambda pid: range({processors})
forks = []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
"""
COMMAND = """
from forge import cli
from forge.hooks import history, importing
from forge.store.local import stretches
history.BATCH_ENTRIES = stretches.BATCH_LINES = 3
importing._LONG_HISTORY_BYTES = stretches.LONG_REPLAY_BYTES = 1
print(cli.main(sys.argv[1:]), bool(forks))
"""


def python(program, *arguments, processors=2):
    command = [sys.executable, "-c", SETUP.format(processors=processors) + program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def index_rows():
    with closing(sqlite3.connect(".forge/index.sqlite")) as index:
        tables = ("ledgers", "sums", "texts", "rollups", "progress")
        return [sorted(index.execute(f"SELECT * FROM {table}")) for table in tables]


def test_an_import_counts_and_says_the_same():
    shutil.copytree(REPOSITORY / "tests/captures/claude", "logs")
    append_rows("logs/damaged.jsonl", claude_row("m1", 5), "{cut short\n", claude_row("m2", 7))
    Path("logs/gone.jsonl").symlink_to("nowhere")
    line, results = ["budget", "import", "claude", "logs", "--change", "c"], []
    for processors in (1, 2):
        shutil.rmtree(".forge", ignore_errors=True)
        done = python(COMMAND, *line, processors=processors)
        assert done.stdout.endswith(f"\n2 {processors > 1}\n")
        results.append((done.stdout.splitlines()[:-1], done.stderr, totals()))
    assert results[0] == results[1]
    assert all(note in done.stderr for note in ("(line 2)", "cannot be read", "from outside"))


@pytest.mark.damages_timeline
def test_a_rebuild_gives_the_same_index(set_clock):
    configure("[daily]\nmax_tokens = 100")
    for number in range(80):
        set_clock(f"2025-0{1 + number // 50}-15T12:{number % 50:02}Z")
        forge(f"budget record --change c{number % 3} --tokens 7 --id {number} --session s")
    lines = timeline_file().read_text().splitlines(keepends=True)
    timeline_file().write_text("".join([*lines[:20], "{damaged\n", "\n", *lines[20:]]))
    results = []
    for processors in (1, 2):
        Path(".forge/index.sqlite").unlink()
        retry = ["budget", "record", "--change", "c0", "--tokens", "7", "--id", "0", "--json"]
        done = python(COMMAND, *retry, processors=processors)
        verdict, ending = done.stdout.splitlines()
        assert (json.loads(verdict)["tokens"], ending) == (7 * 27, f"0 {processors > 1}")
        results.append((done.stderr, index_rows()))
    assert results[0] == results[1]
    assert "line 21 is damaged" in done.stderr


def test_an_error_arrives_after_the_items_before_it_and_with_its_traceback():
    done = python("for item in read_ahead(1 // n for n in (1, 0)): print(item, len(forks))")
    assert done.stdout == "1 1\n"
    assert "in <genexpr>" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("ZeroDivisionError")


def test_a_reader_that_is_killed_is_not_taken_for_the_end():
    done = python("list(read_ahead(n or os.kill(os.getpid(), 9) for n in (1, 0)))")
    assert "StoreError: the process that reads ahead was ended" in done.stderr


def test_a_reader_that_is_left_early_ends():
    program = "for _ in read_ahead(iter(lambda: 'x' * 999, 0)): break\nos.wait()"
    assert "ChildProcessError" in python(program).stderr


@pytest.mark.parametrize(
    "hindrance",
    [
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "os.fork = lambda: os.close(-1)",
    ],
    ids=["another thread", "no room for a process"],
)
def test_where_it_cannot_fork_it_reads_by_itself(hindrance):
    done = python(f"{hindrance}\nprint(*read_ahead(iter('abc')), forks)")
    assert done.stdout == "a b c []\n"


def test_the_callers_finalizers_and_signal_handlers_do_not_run_in_the_reader():
    done = python(
        "import gc, signal\n"
        "gc.disable()\n"
        "signal.signal(15, lambda *_: os.write(1, b'signal '))\n"
        "class Garbage:\n"
        "    def __init__(self): self.cycle = self\n"
        "    def __del__(self): os.write(1, b'freed ')\n"
        "Garbage()\n"
        "list(read_ahead((gc.collect(), os.kill(os.getpid(), 15)) for _ in 'a'))\n"
        "gc.collect()"
    )
    assert done.stdout == "freed "
