from base64 import b64encode

import pytest

from tests.support import configure, events, forge_process, record
from tests.support.postgres import free_port


def test_each_warning_and_crossing_is_posted_once_outside_the_lock(either_store, webhook):
    configure("[budget]\nmax_usd = 3\nwarn_at = 0.5")
    for _ in range(5):
        record("--usd 1", "<!channel>")
    texts = [post["text"] for post in webhook.posts]
    assert [text.partition(" in ")[0] for text in texts] == ["Budget warning", "BUDGET EXCEEDED"]
    assert texts[1].endswith("change &lt;!channel&gt;: usd 4.00/3.00")
    assert [post["forge"] for post in webhook.posts] == [e for e in events() if "limit" in e]


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure", [500, 302, None, "http://127.0.0.1:{}/SECRET", "file:///SECRET", "SECRET"]
)
def test_a_failure_is_a_note_that_hides_the_url(webhook, monkeypatch, failure):
    if isinstance(failure, str):
        monkeypatch.setenv("FORGE_WEBHOOK_URL", failure.format(free_port()))
    else:
        webhook.status = failure
    result = forge_process("budget record --change c --usd 2 --max-usd 1")
    assert result.code == 1
    assert "an alert was not posted" in result.err
    assert "SECRET" not in str(result) + str(events())


@pytest.mark.slow
def test_run_lets_the_alert_out_before_ending_its_command(webhook):
    configure("[budget]")
    forge_process(
        "budget run --change c --max-usd 1 -- sh -c", "forge budget record --usd 2; exec sleep 600"
    )
    assert len(webhook.posts) == 1


@pytest.mark.slow
def test_one_slow_answer_holds_up_no_other_alert(webhook):
    webhook.status = None
    configure("[budget]\nmax_usd = 1\n[daily]\nmax_usd = 1\n[monthly]\nmax_usd = 1")
    forge_process("budget record --change c --usd 2")
    assert {post["forge"]["scope"] for post in webhook.posts} == {"change", "daily", "monthly"}


def test_a_login_in_the_url_is_sent_as_basic_authentication(webhook, monkeypatch):
    monkeypatch.setenv("FORGE_WEBHOOK_URL", f"http://me:p%40ss@127.0.0.1:{webhook.server_port}/")
    record("--usd 2 --max-usd 1")
    assert webhook.authorization == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_a_grant_is_posted(either_store, webhook):
    configure("[daily]\nmax_usd = 3")
    forge_process("budget grant --scope daily --usd 2 --reason launch")
    (post,) = webhook.posts
    assert (post["forge"]["event"], "5.00" in post["text"]) == ("budget.grant", True)
