"""The decision on its own: given totals and new entries, which events follow."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from forge.budget.decision import Decision, record_together
from forge.budget.totals import ScopeTotals
from forge.core import scopes
from forge.core.context import Context
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.responses import Price, Response, Usage
from forge.core.spend import TOKENS, Counted, Spend
from forge.core.verdict import Limit, judge
from forge.policy.config import load_config
from forge.policy.layers import resolve
from forge.store.base import Reader
from forge.store.tables import AMOUNTS
from tests.support import write

NOW = datetime(2027, 3, 10, 12, tzinfo=UTC)


class Figures(Reader):
    """A store that holds only the figures that a test gives it."""

    def __init__(self, change=0, elsewhere=0, keys=()):
        self.rows = {
            "ledgers": {("c",): (*Spend(change), 0, "ok")},
            "totals": {(): (elsewhere, *[0] * (len(AMOUNTS) - 1))},
            "counted": {(key,): sum(counted, ()) for key, counted in dict(keys).items()},
        }

    def select(self, *selects):
        return [self.rows.get(each.table.name, {}) for each in selects]

    def holds(self):
        return []


def tokens(amount, spent_at=None, **labels):
    return Entry("id", labels, tokens=amount, spent_at=spent_at)


def call(key):
    return Entry("id", {"host": "claude", "key": key}, tool_calls=1, needs_admission=True)


def response(*kinds):
    labels = {"host": "claude", "key": "m"}
    return Entry("id", labels, usd_nanos=None, response=Response("model", Usage(*kinds)))


def counted(*kinds):
    return {"log:claude:m": Counted(Spend(sum(kinds), sum(kinds), 0, 1), Usage(*kinds))}


def decide(policy_text, figures, entries, **subject):
    write("forge.toml", policy_text)
    policy = resolve(load_config([Path.cwd()]), "c", {}, Context.of_process())
    decision = Decision(figures, ScopeTotals(figures, policy, subject, NOW), NOW)
    decision.look_up(
        entries, lambda priced, _: [("model", priced.usage, Price(priced.usage.tokens(), "test"))]
    )
    record_together([decision], entries)
    decision.conclude()
    return decision


def outline(decision):
    return [
        (draft["tokens"], draft["status"])
        if "status" in draft
        else (draft["event"], draft["scope"])
        for draft in decision.drafts
    ]


CHANGE, DAILY = "[budget]\nmax_tokens = 1000", "[daily]\nmax_tokens = 1000"
CROSSED = ("budget.exceeded", "change")


@pytest.mark.parametrize(
    ("policy", "figures", "entries", "expected"),
    [
        (CHANGE, Figures(), [tokens(999)], [(999, "ok")]),
        (CHANGE, Figures(), [tokens(1000)], [(1000, "ok")]),
        (CHANGE, Figures(), [tokens(1001)], [(1001, "exceeded"), CROSSED]),
        (CHANGE, Figures(1000), [tokens(0), tokens(1)], [(0, "ok"), (1, "exceeded"), CROSSED]),
        ("[budget]\nmax_tokens = 0", Figures(), [tokens(1)], [(1, "exceeded"), CROSSED]),
        ("", Figures(10**14), [tokens(1)], [(1, "ok")]),
        (f"{CHANGE}\nwarn_at = 0.8", Figures(798), [tokens(1)], [(1, "ok")]),
        (
            f"{CHANGE}\nwarn_at = 0.8",
            Figures(799),
            [tokens(1)],
            [(1, "warning"), ("budget.warning", "change")],
        ),
        (f"{CHANGE}\nmax_uds = 1", Figures(), [tokens(5000)], [(5000, "unjudged")]),
        (DAILY, Figures(0, 1000), [tokens(1)], [(1, "exceeded"), ("budget.exceeded", "daily")]),
        (DAILY, Figures(0, 1000), [tokens(1, "2027-03-09T23:59:59.999999Z")], [(1, "ok")]),
        ("[session]\nmax_tokens = 0", Figures(), [tokens(1)], [(1, "ok")]),
        (
            "[budget]\nmax_tool_calls = 1",
            Figures(),
            [call("a"), call("a"), call("b"), call("c")],
            [(0, "ok"), (0, "exceeded"), CROSSED],
        ),
        ("", Figures(keys=counted(100, 2)), [response(100, 2)], []),
        ("", Figures(keys=counted(100, 2)), [response(100, 200)], [(198, "ok")]),
        ("", Figures(), [response(100, 2), response(100, 9)], [(102, "ok"), (7, "ok")]),
        ("", Figures(), [tokens(5, key="k"), tokens(5, key="k")], [(5, "ok")]),
    ],
)
def test_the_events_that_follow(policy, figures, entries, expected):
    assert outline(decide(policy, figures, entries)) == expected


def test_a_session_ceiling_applies_once_there_is_a_session():
    decision = decide("[session]\nmax_tokens = 9", Figures(0, 9), [tokens(1)], session="s")
    assert outline(decision) == [(1, "exceeded"), ("budget.exceeded", "session")]


def test_records_carry_running_totals():
    decision = decide("", Figures(10), [tokens(1), tokens(2)])
    assert [draft["total_tokens"] for draft in decision.drafts] == [11, 13]


@pytest.mark.parametrize(
    ("figures", "entries"),
    [(Figures(), [tokens(5, key="k"), tokens(6, key="k")]), (Figures(2**63 - 1), [tokens(1)])],
)
def test_a_reused_id_and_an_overflow_are_refused(figures, entries):
    with pytest.raises(InputError):
        decide("", figures, entries)


def test_a_ceiling_with_no_total_is_a_fault_and_is_never_skipped():
    with pytest.raises(KeyError):
        judge([Limit(scopes.DAILY, TOKENS, 1, "test")], {})
