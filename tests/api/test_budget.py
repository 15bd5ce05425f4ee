import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from decimal import Decimal

import pytest
import structlog

from forge import Budget, BudgetExceeded, InputError, PolicyError, StoreError
from tests.support import check, configure, events, write


def test_record_check_and_require_agree_with_the_command_line(either_store):
    budget = Budget("c", max_usd=0.3, actor="ada")
    assert all(budget.record(usd=0.1).ok for _ in range(3))
    assert budget.require().usd == Decimal("0.3")
    verdict = budget.record(usd="0.000001", tokens=5, actor="bob")
    assert (bool(verdict), verdict.status, verdict.records) == (False, "exceeded", 4)
    assert [(c.measure, c.limit, c.source) for c in verdict.exceeded] == [
        ("usd", Decimal("0.3"), "max_usd")
    ]
    with pytest.raises(BudgetExceeded) as raised:
        budget.require()
    assert f"{raised.value}\n" == check("--max-usd 0.3").out
    assert pickle.loads(pickle.dumps(raised.value)).verdict == budget.check()
    assert [event["actor"] for event in events("record")] == ["ada", "ada", "ada", "bob"]
    with pytest.raises(FrozenInstanceError):
        verdict.tokens = 0


def test_threads_lose_nothing(either_store):
    budget = Budget("c", max_tool_calls=50)
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda _: budget.record(tool_calls=1), range(200)))
    assert sorted(verdict.tool_calls for verdict in verdicts) == list(range(1, 201))
    assert sum(verdict.ok for verdict in verdicts) == 50


def test_it_prints_nothing_and_leaves_structlog_alone(capfd):
    configure("[budget]\nmax_usd = 0")
    verdict = Budget("c").record_usage("acme", input_tokens=5)
    assert len(verdict.notes) == 2
    assert capfd.readouterr() == ("", "")
    assert not structlog.is_configured()


def test_a_policy_edit_reaches_a_long_lived_budget(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    budget = Budget("c", root=project, session="s")
    assert budget.record(tokens=5).ok
    write(project / "forge.toml", "[session]\nmax_tokens = 4")
    assert budget.check().exceeded[0].scope == "session"


@pytest.mark.parametrize(
    "amounts", [{}, {"usd": float("nan")}, {"tokens": True}, {"tokens": 1.5}, {"usd": -1}]
)
def test_bad_amounts_are_value_errors(amounts):
    with pytest.raises(InputError) as raised:
        Budget("c").record(**amounts)
    assert isinstance(raised.value, ValueError)


def test_a_failure_says_whether_the_spend_was_kept():
    configure("broken")
    with pytest.raises(PolicyError) as broken:
        Budget("c").record(tokens=1)
    write("elsewhere/.forge", "")
    with pytest.raises(StoreError) as unwritable:
        Budget("c", root="elsewhere").record(tokens=1)
    assert (broken.value.spend_kept, unwritable.value.spend_kept) == (True, False)
