"""Alerts wait in the store, arrive once, and hold up no verdict."""

import sys
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from forge import Budget, BudgetExceeded
from forge.timeouts import wait_until
from tests.support import (
    configure,
    configure_personal,
    events,
    forge,
    forge_process,
    in_parallel,
    record,
    sdks,
    timeline_file,
)
from tests.support.agents import ClaudeSession, is_refused
from tests.support.postgres import free_port
from tests.support.webhook import states, turns

provider, priced = sdks.provider, sdks.priced
pytestmark = pytest.mark.slow


def kinds(posts):
    return [post["forge"]["event"].partition(".")[2] for post in posts]


def cross_while_down(webhook, status=503):
    configure("[budget]\nmax_usd = 1")
    webhook.status = status
    assert (record("--usd 2").code, webhook.received(), webhook.tries) == (1, [], 1)
    webhook.status = 200


def test_each_warning_and_crossing_is_posted_once(either_store, webhook):
    configure("[budget]\nmax_usd = 3\nwarn_at = 0.5")
    for _ in range(5):
        record("--usd 1", "<!channel>")
    texts = [post["text"] for post in webhook.received()]
    assert [text.partition(" in ")[0] for text in texts] == ["Budget warning", "BUDGET EXCEEDED"]
    assert texts[1].endswith("change &lt;!channel&gt;: usd 4.00/3.00")
    stored = [event["id"] for event in events() if "limit" in event]
    assert [post["forge"]["id"] for post in webhook.posts] == stored


def test_the_crossings_of_one_write_are_one_message_with_the_gravest_first(webhook):
    configure("[budget]\nmax_usd = 3\nwarn_at = 0.5\n[daily]\nmax_usd = 1\n[monthly]\nmax_usd = 1")
    record("--usd 2")
    (post,) = webhook.received()
    assert [event["scope"] for event in post["forge_events"]] == ["daily", "monthly", "change"]
    assert (post["forge"]["scope"], len(post["text"].splitlines())) == ("daily", 3)


@pytest.mark.parametrize("caller", ["record", "api", "hook", "worker"])
def test_no_verdict_waits_for_a_delivery(webhook, caller, request, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    configure("[budget]\nmax_tool_calls = 0")
    webhook.may_answer.clear()
    if caller == "worker":
        request.getfixturevalue("worker_on")
        forge_process("worker start")
    if caller == "api":
        assert Budget("c").record(tool_calls=1).status == "exceeded"
    elif caller == "hook":
        assert is_refused(ClaudeSession().tool())
    else:
        assert forge_process("budget record --tool-calls 1").code == 1
    assert wait_until(lambda: webhook.tries, 60)
    assert (record("--usd 1").code, states()) == (1, ["sending"])
    webhook.may_answer.set()
    assert (kinds(webhook.received()), webhook.tries) == (["exceeded"], 1)


def test_racing_writers_deliver_a_missed_alert_once(either_store, webhook):
    cross_while_down(webhook)
    assert wait_until(lambda: not states(), 60)
    in_parallel("import forge\nfor _ in range(5): forge.Budget('c').record(usd=1)", range(4))
    assert (kinds(webhook.received()), webhook.tries) == (["exceeded"], 2)


def test_a_writer_that_has_the_address_delivers_for_one_that_had_none(
    either_store, webhook, monkeypatch
):
    monkeypatch.delenv("FORGE_WEBHOOK_URL")
    record("--usd 2 --max-usd 1")
    monkeypatch.setenv("FORGE_WEBHOOK_URL", webhook.url)
    record("--usd 1", "other")
    assert [post["forge"]["change"] for post in webhook.received()] == ["c"]


def test_a_rebuilt_index_keeps_what_waits_and_repeats_nothing(webhook):
    cross_while_down(webhook)
    for _ in range(2):
        Path(".forge/index.sqlite").unlink()
        assert "no alert is waiting" in forge("doctor").out
    assert kinds(webhook.received()) == ["exceeded"]


def test_an_earlier_versions_alert_is_not_sent_again(webhook, monkeypatch):
    monkeypatch.delenv("FORGE_WEBHOOK_URL")
    record("--usd 2 --max-usd 1")
    timeline_file().write_text(timeline_file().read_text().replace(',"waits":true', ""))
    monkeypatch.setenv("FORGE_WEBHOOK_URL", webhook.url)
    assert ("no alert is waiting" in forge("doctor").out, webhook.tries) == (True, 0)


def test_an_alert_is_no_news_after_a_week(webhook, set_clock):
    cross_while_down(webhook)
    set_clock((datetime.now(UTC) + timedelta(days=7, minutes=1)).isoformat())
    assert ("no alert is waiting" in forge("doctor").out, webhook.tries) == (True, 1)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(either_store, webhook, as_date):
    later = datetime.now(UTC) + timedelta(hours=1)
    webhook.retry_after = format_datetime(later, usegmt=True) if as_date else "3600"
    cross_while_down(webhook, 429)
    assert "an alert has not reached FORGE_WEBHOOK_URL" in record("--usd 1").err
    assert ("HTTP 429" in forge("doctor").out, webhook.tries) == (True, 1)
    (pause,) = turns()
    assert abs(datetime.fromisoformat(pause.expires_at) - later) < timedelta(minutes=2)


@pytest.mark.parametrize("as_date", [False, True])
def test_an_alert_is_sent_once_the_pause_that_was_asked_for_is_over(either_store, webhook, as_date):
    # The sender is another process, so it would not see a clock that the test has moved.
    soon = datetime.now(UTC) + timedelta(seconds=3)
    webhook.retry_after = format_datetime(soon, usegmt=True) if as_date else "3"
    cross_while_down(webhook, 429)
    assert wait_until(lambda: not states(), 60)
    forge("doctor")
    assert kinds(webhook.posts) == ["exceeded"]


def test_an_address_that_has_an_alert_does_not_get_it_again_for_anothers_sake(webhook):
    configure_personal(
        f'[daily]\nmax_usd = 1\n[alerts]\nto = ["{webhook.url}/up", "{webhook.url}/down"]'
    )
    webhook.status, webhook.failing = 500, "/down"
    record("--usd 2")
    assert "alerts wait for address 2 under [alerts]" in forge("doctor").out
    webhook.status = 200
    forge("doctor")
    assert [post["path"] for post in webhook.received()] == ["/SECRET/up", "/SECRET/down"]


@pytest.mark.parametrize(
    "failure", [500, 302, "http://127.0.0.1:{}/SECRET", "json://127.0.0.1:{}/SECRET", "SECRET"]
)
def test_the_doctor_names_a_failure_and_hides_the_address(webhook, monkeypatch, failure):
    if isinstance(failure, str):
        monkeypatch.setenv("FORGE_WEBHOOK_URL", failure.format(free_port()))
    else:
        webhook.status = failure
    results = [record("--usd 2 --max-usd 1"), forge("doctor"), forge("doctor --test-alert")]
    assert "alerts wait for FORGE_WEBHOOK_URL" in results[1].out
    assert (results[0].code, results[2].code, "did not reach" in results[2].out) == (1, 2, True)
    stored = b"".join(path.read_bytes() for path in Path(".forge").rglob("*") if path.is_file())
    assert "SECRET" not in f"{results}{stored}"


def test_an_alert_outlives_the_command_that_run_ends(webhook):
    configure("[budget]")
    forge_process(
        "budget run --change c --max-usd 1 -- sh -c", "forge budget record --usd 2; exec sleep 600"
    )
    assert kinds(webhook.received()) == ["exceeded"]


def test_a_login_in_the_url_is_sent_as_basic_authentication(webhook, monkeypatch):
    monkeypatch.setenv("FORGE_WEBHOOK_URL", webhook.url.replace("//", "//me:p%40ss@"))
    assert forge("doctor --test-alert").code == 0
    assert webhook.authorization == f"Basic {b64encode(b'me:p@ss').decode()}"
    assert (kinds(webhook.posts), Path(".forge").exists()) == (["test"], False)


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_a_reason_and_a_branch_stay_text(webhook, scheme):
    address = webhook.url.replace("http", scheme)
    configure_personal(f'[daily]\nmax_usd = 3\n[alerts]\nto = "{address}"')
    reason = "<!here> <@U1> &lt;!channel&gt; [a](b) launch"
    forge("grant --scope daily --usd 2 --change @everyone --reason", reason)
    (post,) = webhook.received()
    text = post["text" if scheme == "http" else "message"]
    assert all(word in text for word in ("everyone", "launch", "5.00"))
    assert not any(mark in text for mark in ("@everyone", "<", "@U1", "](", "&lt;!channel&gt;"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    configure_personal('[alerts]\nto = "json://127.0.0.1:1/SECRET"')
    assert "forge-budget[alerts]" in forge("doctor --test-alert").out


def test_a_test_alert_needs_an_address():
    result = forge("doctor --test-alert")
    assert (result.code, "there is no address" in result.out) == (2, True)


@pytest.mark.parametrize("reserve", [True, False])
def test_a_refused_request_is_one_alert_for_each_ceiling(
    either_store, priced, provider, webhook, reserve
):
    configure('[daily]\nmax_usd = 1000\n[models."*".daily]\nmax_usd = 0')
    client = Budget("c").wrap(sdks.new_client("chat", provider.url), reserve=reserve)
    for _ in range(3):
        with pytest.raises(BudgetExceeded):
            sdks.ask("chat", client)
    assert [event["scope"] for event in events("refused")] == ["model_daily"]
    assert kinds(webhook.received()) == ["refused"]
