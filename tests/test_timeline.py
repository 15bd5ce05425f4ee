"""The structlog pipeline, and reading events that another version wrote."""

import json

import pytest
import structlog

from forge import Budget
from forge.core.events import Origin, draft
from forge.timeline.pipeline import emit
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
def test_a_bulk_write_gives_the_same_events_in_ascii(note):
    one = draft("budget.reset", "c") | {"id": "1", "usd": 1e-9, "model": note, "limit": 2**63 - 1}
    (alone,), bulk = emit([one], ORIGIN, NOW), emit([one] * 3000, ORIGIN, NOW)
    assert bulk[0].text.isascii() and json.loads(bulk[0].text) == json.loads(alone.text)


def test_an_event_that_is_sent_again_is_unchanged():
    (first,) = emit([draft("budget.reset", "c") | {"note": "x" * 9000}], ORIGIN, NOW)
    assert emit([first.event], Origin("other", "server", "ci"), "2030") == [first]


def test_the_callers_own_processors_never_see_an_event():
    with structlog.testing.capture_logs() as captured:
        Budget("c").record(tokens=1)
    assert (captured, totals()[0]) == ([], 1)


@pytest.mark.damages_timeline
def test_an_event_of_an_unknown_kind_is_skipped():
    record("--tokens 5")
    later = events()[0] | {"id": "later", "event": "budget.prophecy", "total_tokens": 999}
    with open(timeline_file(), "a") as timeline:
        timeline.write(json.dumps(later) + "\n")
    results = [check(), record("--tokens 1"), forge("timeline"), forge("budget report")]
    assert [(result.code, result.err) for result in results] == [(0, "")] * 4
    assert (totals()[0], len(events())) == (6, 2)
