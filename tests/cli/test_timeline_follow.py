"""`timeline --follow`, as a real process."""

import json
import select
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import events, forge, in_parallel, record, run_git, timeline_file

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 60


@contextmanager
def following(flags=""):
    command = ["forge", "timeline", "--follow", "--json", *flags.split()]
    pipe = subprocess.PIPE
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    with subprocess.Popen(
        command,
        stdout=pipe,
        stderr=pipe,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def next_line(pipe):
    assert select.select([pipe], [], [], PATIENCE_SECONDS)[0], "nothing was printed"
    return pipe.readline().decode()


def next_event(process):
    return json.loads(next_line(process.stdout))


def spend_and_see(process, tokens):
    record(f"--tokens {tokens}")
    assert next_event(process)["tokens"] == tokens


def test_parallel_writers_are_followed_in_order_and_once_each(either_store):
    program = "import forge\nfor _ in range(40): forge.Budget('c').record(tokens=1)"
    with following() as process:
        in_parallel(program, range(3))
        assert [next_event(process) for _ in range(120)] == events()
        spend_and_see(process, 2)


def test_last_limits_only_the_history_and_filters_go_on_applying(either_store):
    for tokens in (1, 2):
        record(f"--tokens {tokens}")
    with following("--last 1 --change c --event record") as process:
        assert next_event(process)["tokens"] == 2
        record("--tokens 3", "other")
        forge("budget reset --change c")
        spend_and_see(process, 4)
        spend_and_see(process, 5)


def test_the_end_of_one_month_comes_before_the_next_month(set_clock):
    set_clock("2027-01-31T23:59Z")
    with following() as process:
        spend_and_see(process, 1)
        process.send_signal(signal.SIGSTOP)
        for tokens, month in ((2, "01"), (3, "02"), (4, "03")):
            set_clock(f"2027-{month}-28T12:00Z")
            record(f"--tokens {tokens}")
        process.send_signal(signal.SIGCONT)
        assert [next_event(process)["tokens"] for _ in range(3)] == [2, 3, 4]
        spend_and_see(process, 5)


def test_cleaning_the_work_tree_loses_and_repeats_nothing(repository):
    with following() as process:
        spend_and_see(process, 1)
        process.send_signal(signal.SIGSTOP)
        record("--tokens 2")
        run_git("clean", "-fdxq")
        process.send_signal(signal.SIGCONT)
        assert next_event(process)["tokens"] == 2
        spend_and_see(process, 3)
        run_git("stash", "--all")
        run_git("stash", "pop")
        spend_and_see(process, 4)


def test_an_edited_timeline_and_a_fresh_one_are_followed_from_the_right_place():
    with following() as process:
        for tokens in (1, 2, 3):
            spend_and_see(process, tokens)
        edited = timeline_file().with_name("edited")
        edited.write_text(timeline_file().read_text().splitlines(keepends=True)[1])
        edited.replace(min(edited.parent.iterdir()))
        record("--tokens 4")
        kinds = iter(lambda: next_event(process), None)
        assert next(event for event in kinds if event["event"] == "budget.record")["tokens"] == 4
        shutil.rmtree(".forge")
        spend_and_see(process, 5)


@pytest.mark.damages_timeline
def test_a_damaged_line_is_named_at_once_and_an_unfinished_one_is_left_alone():
    with following() as process:
        spend_and_see(process, 1)
        with open(timeline_file(), "a") as file:
            file.write('damaged\n{"unfinished')
        assert "line 2 is damaged" in next_line(process.stderr)
        spend_and_see(process, 2)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_SECONDS) == (b"", b"")


def test_following_outlasts_a_restart_of_the_server(shared):
    with following() as process:
        spend_and_see(process, 1)
        shared.stop()
        assert "keeps trying" in next_line(process.stderr)
        shared.start()
        spend_and_see(process, 2)


@pytest.mark.parametrize(("ending", "code"), [("closed pipe", 0), ("Ctrl-C", 130)])
def test_following_ends_quietly(either_store, ending, code):
    with following() as process:
        spend_and_see(process, 1)
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (code, b"")
