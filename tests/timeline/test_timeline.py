"""The structlog pipeline, and reading events that another version wrote."""

import json
import re

import pytest
import structlog

from forge import Budget
from forge.core.entries import new_id
from forge.core.events import Origin, draft
from forge.timeline.reading import parse_event
from forge.timeline.writing import emit
from tests.support import check, events, forge, record, timeline_file, totals

ORIGIN, NOW = Origin("shop", "laptop", "dev"), "2027-01-01T00:00:00.000000Z"


def test_the_pipeline_stamps_attributes_bounds_and_renders():
    ((event, text),) = emit([draft("budget.exceeded", "c") | {"note": "é" * 9000}], ORIGIN, NOW)
    assert json.loads(text) == event
    assert (len(event.pop("id")), len(json.dumps(event.pop("note"))) <= 1002) == (20, True)
    assert event == {
        "schema": 1,
        "timestamp": NOW,
        "level": "error",
        "event": "budget.exceeded",
        "project": "shop",
        "machine": "laptop",
        "change": "c",
        "actor": "dev",
    }


@pytest.mark.parametrize("note", ["plain", 'é\u2028"\n', "\ud800"])
def test_any_text_is_written_in_ascii_and_read_back(note):
    one = draft("policy.set", "c") | {"usd": 1e-9, "model": note, "limit": 2**63 - 1}
    ((event, text),) = emit([one], ORIGIN, NOW)
    assert text.isascii()
    assert parse_event(text.encode()) == parse_event(f"\ufeff{text}\r\n".encode()) == event


def test_new_ids_begin_with_the_time(monkeypatch):
    ids = []
    for hours in range(50):
        monkeypatch.setattr("time.time", lambda hours=hours: 1.8e9 + 3600 * hours)
        ids.append(new_id())
    assert ids == sorted(ids)
    assert all(re.fullmatch("[0-9a-f]{20}", each) for each in ids)


def test_an_event_that_is_sent_again_is_unchanged():
    (first,) = emit([draft("budget.reset", "c") | {"note": "x" * 9000}], ORIGIN, NOW)
    assert emit([first.event], Origin("other", "server", "ci"), "2030") == [first]


def test_the_callers_own_processors_never_see_an_event():
    with structlog.testing.capture_logs() as captured:
        Budget("c").record(tokens=1)
    assert (captured, totals().tokens) == ([], 1)


@pytest.mark.damages_timeline
def test_an_event_of_an_unknown_kind_is_skipped():
    record("--tokens 5")
    later = events()[0] | {"id": "later", "event": "budget.prophecy", "total_tokens": 999}
    with open(timeline_file(), "a") as timeline:
        timeline.write(json.dumps(later) + "\n")
    results = [check(), record("--tokens 1"), forge("timeline"), forge("budget report")]
    assert [(result.code, result.err) for result in results] == [(0, "")] * 4
    assert (totals().tokens, len(events())) == (6, 2)
