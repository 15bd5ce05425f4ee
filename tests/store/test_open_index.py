"""A process that keeps the index open from one write to the next."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from forge import Budget
from forge.store.local import replay
from forge.store.local.index import Index
from tests.support import configure, forge, forge_process, in_parallel, timeline_file, totals, write

pytestmark = pytest.mark.slow

INDEX = Path(".forge/index.sqlite")


@pytest.fixture(autouse=True)
def frequent_commits(monkeypatch):
    monkeypatch.setattr("forge.store.local.index.EVENTS_IN_A_COMMIT", 4)


def lines_behind():
    with closing(Index(INDEX.absolute(), writable=False)) as index:
        indexed = index.begin()
    lines = sum(path.read_bytes().count(b"\n") for path in Path(".forge/timeline").iterdir())
    return lines - sum(position.lines for position in indexed.positions.values())


@pytest.fixture
def budget():
    """A budget with seven tokens, of which the index lacks the last two."""
    configure("[daily]\nmax_tokens = 1000")
    budget = Budget("c")
    for number in range(7):
        budget.record(tokens=1, id=str(number))
    assert lines_behind() == 2
    return budget


def daily(verdict):
    return next(each.spent for each in verdict.ceilings if each.scope == "daily")


def test_the_ledger_the_totals_and_the_ids_are_current(budget):
    assert Path(".forge/changes/c/budget.yaml").read_text().startswith("tokens: 7\n")
    assert daily(budget.check()) == daily(budget.record(tokens=1, id="6")) == 7
    assert forge_process("budget record --change c --tokens 1 --id 6 --json").json["tokens"] == 7


def test_another_process_may_write_in_between(budget):
    forge_process("budget record --change c --tokens 100")
    assert lines_behind() == 0
    assert daily(budget.record(tokens=1)) == daily(budget.check()) == 108


def test_the_index_never_falls_far_behind(budget):
    assert [budget.record(tokens=1) and lines_behind() for _ in range(6)] == [3, 0, 1, 2, 3, 0]


def test_a_policy_edit_holds_at_once(budget):
    write("forge.toml", "[daily]\nmax_tokens = 7")
    assert not budget.record(tokens=1).ok


def test_an_index_that_is_removed_or_put_back_changes_no_total(budget):
    older = INDEX.read_bytes()
    INDEX.unlink()
    assert daily(budget.record(tokens=1)) == 8
    INDEX.write_bytes(older)
    assert daily(budget.record(tokens=1)) == daily(budget.check()) == 9


def test_the_open_index_leaves_the_journal_of_its_successor_alone(budget):
    INDEX.unlink()
    forge_process("budget record --change c --tokens 100")
    dies_in_a_commit = (
        f"import os, sqlite3; db = sqlite3.connect('{INDEX}')\n"
        "db.execute('PRAGMA cache_size = 1')\n"
        "db.execute('UPDATE totals SET tokens = 0')\n"
        "db.execute('INSERT INTO last_sessions VALUES (1, zeroblob(1000000))'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dies_in_a_commit], check=True)
    assert daily(budget.record(tokens=1)) == 108


def test_a_removed_store_is_not_remembered(budget):
    shutil.rmtree(".forge")
    assert daily(budget.record(tokens=1, id="6")) == 1


def test_a_reset_outlives_its_month_also_if_the_next_months_first_write_dies(budget, set_clock):
    forge("budget reset --change c")
    closed = timeline_file()
    set_clock("2099-01-01T12:00Z")
    dying = mock.patch.object(replay.IndexWriter, "add_events", side_effect=SystemExit)
    with dying, pytest.raises(SystemExit):
        Budget("other").record(tokens=1)
    closed.unlink()
    assert budget.check().tokens == 0


def test_ledgers_are_levelled_also_if_a_failed_write_has_begun_the_next_month(budget, set_clock):
    closed = timeline_file()
    write(".forge/changes/c/budget.yaml", "")
    write(".forge/timeline/2099-01.jsonl", "")
    set_clock("2099-01-01T12:00Z")
    Budget("other").record(tokens=1)
    for path in (closed, INDEX):
        path.unlink()
    assert budget.check().tokens == 7


def test_any_reader_or_writer_reports_a_cut(budget):
    lines = timeline_file().read_text().splitlines(keepends=True)
    timeline_file().write_text("".join(lines[:-1]))
    assert "was edited or cut short" in forge_process("budget check --change c").err
    assert "it held tokens=7" in forge_process("budget record --change c --tokens 0").err


def test_threads_share_the_open_index(budget):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: budget.record(tokens=1), range(100)))
    assert daily(budget.check()) == 107


BURSTING = """
import os, sys, forge
budget = forge.Budget("c")
def burst():
    for _ in range(50):
        budget.record(tokens=1)
burst()
"""


def test_bursting_processes_and_their_forks_count_exactly(budget):
    forking = "child = os.fork()\nburst()\nif child: assert os.waitpid(child, 0)[1] == 0"
    in_parallel(BURSTING + forking, range(3))
    assert daily(budget.check()) == totals().tokens == 7 + 3 * 150


def test_a_process_that_is_killed_in_a_burst_loses_nothing(budget):
    killed = subprocess.run([sys.executable, "-c", f"{BURSTING}os.kill(os.getpid(), 9)"])
    assert (killed.returncode, daily(budget.record(tokens=1))) == (-9, 58)


def test_few_indexes_stay_open(project):
    def open_files_after(folders):
        for number in folders:
            (project / str(number)).mkdir()
            Budget("c", root=project / str(number)).record(tokens=1)
        return len(os.listdir("/dev/fd"))

    assert open_files_after(range(10)) >= open_files_after(range(10, 30))
