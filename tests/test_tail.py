"""Reading a growing file from where the last reading stopped."""

import json
import os
from pathlib import Path

import pytest

from forge.tail import Bookmark, Tail
from tests.support import write

PATH = Path("log")


def append(content):
    with open(PATH, "ab") as file:
        file.write(content)


def resumed(tail):
    return Tail(PATH, Bookmark(*json.loads(json.dumps(tail.bookmark()))))


def test_an_unfinished_line_waits_for_its_end():
    tail = Tail(PATH)
    assert not tail.has_news()
    append(b"one\ntw")
    assert list(tail.read(100)) == [(0, 1, b"one\n")]
    assert not resumed(tail).has_news()
    assert list(resumed(tail).read(100, finished=True)) == [(4, 2, b"tw")]
    append(b"o\n")
    assert tail.has_news()
    assert list(tail.read(100)) == [(4, 2, b"two\n")]


def test_a_reader_that_stops_after_any_line_misses_none():
    lines = [b"x" * size + b"\n" for size in (0, 5, 1023, 1024, 3000, 1)]
    append(b"".join(lines))
    tail, found = Tail(PATH), []
    while tail.has_news() and (line := next(tail.read(10_000), None)):
        found.append(line[2])
        tail = resumed(tail)
    assert (found, tail.was_rewritten) == (lines, False)


@pytest.mark.parametrize("content", [b"a\n", b"uno\n", b"uno\ndos\n"])
def test_a_replaced_file_is_read_from_its_start(content):
    tail = Tail(write(PATH, "one\n"))
    list(tail.read(100))
    write(PATH, content)
    tail = resumed(tail)
    assert b"".join(line for _, _, line in tail.read(100)) == content
    assert resumed(tail).was_rewritten


def test_a_long_line_comes_in_pieces_with_one_number():
    append(b"abcdefg\nh\n")
    assert list(Tail(PATH).read(5)) == [(0, 1, b"abcde"), (5, 1, b"fg\n"), (8, 2, b"h\n")]


def test_a_pipe_is_not_opened():
    os.mkfifo(PATH)
    assert list(Tail(PATH).read(100)) == []
