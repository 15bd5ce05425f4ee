"""A second process reads long logs, and gives the same result as the first would."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents import append_rows, claude_row
from tests.support import REPOSITORY, totals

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
history.BATCH_ENTRIES = 3
importing._LONG_HISTORY_BYTES = 1
print(cli.main(sys.argv[1:]), bool(forks))
"""


def python(program, *arguments, processors=2):
    command = [sys.executable, "-c", SETUP.format(processors=processors) + program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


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
