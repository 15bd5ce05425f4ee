"""The real SDKs, wrapped, against a local server."""

import asyncio
import gc
from decimal import Decimal

import pytest

from forge import Budget, BudgetExceeded, InputError, PolicyError, StoreError
from tests.support import configure, events, sdks, totals, write
from tests.support.providers import COST_NANOS, INPUT_TOKENS, OUTPUT_TOKENS, PRICES
from tests.support.sdks import APIS, HI, answer, ask, new_client

provider, priced = sdks.provider, sdks.priced
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("priced")]
every_api = pytest.mark.parametrize("api", APIS)
sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def budget():
    """A budget that must have no hold left when the test ends."""
    budget = Budget("c", max_usd=1)
    yield budget
    assert budget.remaining().usd == 1 - budget.check().usd


def first_word(chunks):
    return next(chunk for chunk in chunks if "Hello" in str(chunk))


def estimates():
    fields = ("usage_estimated", "output_tokens")
    return [tuple(map(event.get, fields)) for event in events("record")]


@every_api
@sync_and_async
@plain_and_streamed
@pytest.mark.parametrize("step", [None, "gzip"])
def test_a_call_counts_once_and_looks_the_same(provider, budget, api, is_async, stream, step):
    provider.script += [step, step]
    expected = answer(api, new_client(api, provider.url, is_async), is_async, stream)
    provider.served.clear()
    original = new_client(api, provider.url, is_async)
    client = budget.wrap(original)
    assert type(client) is type(original)
    assert answer(api, client, is_async, stream) == expected
    assert totals() == provider.account() == (INPUT_TOKENS + OUTPUT_TOKENS, COST_NANOS, 0, 1)
    assert estimates() == [(None, OUTPUT_TOKENS)]


@every_api
def test_a_stream_may_arrive_a_byte_at_a_time(provider, budget, api):
    client = new_client(api, provider.url)
    provider.script += ["split", "split"]
    assert answer(api, budget.wrap(client), stream=True) == answer(api, client, stream=True)
    assert totals().usd_nanos == COST_NANOS


@every_api
@sync_and_async
@plain_and_streamed
def test_a_request_that_cannot_fit_is_not_sent_or_retried(provider, api, is_async, stream):
    client = Budget("c", max_usd="0.001").wrap(new_client(api, provider.url, is_async, retries=3))
    with pytest.raises(BudgetExceeded, match="100 output tokens") as raised:
        answer(api, client, is_async, stream)
    assert (provider.requests, raised.value.verdict.usd) == ([], 0)
    assert type(raised.value) is BudgetExceeded


@every_api
@sync_and_async
def test_refused_attempts_cost_nothing(provider, budget, api, is_async):
    provider.script += [429, 500]
    answer(api, budget.wrap(new_client(api, provider.url, is_async, retries=2)), is_async)
    assert (len(provider.requests), totals()) == (3, provider.account())
    provider.script.append(400)
    with pytest.raises(Exception, match="refused"):
        answer(api, budget.wrap(new_client(api, provider.url, is_async)), is_async, stream=True)
    assert totals() == provider.account()


@pytest.mark.parametrize("api", ["messages", "chat", "gemini"])
def test_an_error_before_any_output_costs_nothing(provider, budget, api):
    provider.script.append("error")
    with pytest.raises(Exception, match="overloaded"):
        answer(api, budget.wrap(new_client(api, provider.url)), stream=True)
    assert totals() == (0, 0, 0, 0)


def test_a_request_that_never_connected_costs_nothing(provider, budget):
    provider.shutdown()
    provider.server_close()
    with pytest.raises(Exception, match="Connection error"):
        answer("chat", budget.wrap(new_client("chat", provider.url)))
    assert totals() == (0, 0, 0, 0)


@sync_and_async
@pytest.mark.parametrize("step", ["drop", "cut", "pause"])
def test_a_lost_reply_counts_its_input_and_the_retry_counts_too(provider, budget, is_async, step):
    provider.script.append(step)
    client = budget.wrap(new_client("messages", provider.url, is_async, retries=1, timeout=2))
    answer("messages", client, is_async)
    assert estimates() == [("interrupted", 0), (None, OUTPUT_TOKENS)]
    assert events("record")[0]["input_tokens"] > 0


@every_api
@sync_and_async
def test_a_broken_stream_is_estimated_from_what_was_seen(provider, budget, api, is_async):
    provider.script.append("cut")
    with pytest.raises(Exception, match=r"(?i)connection"):
        answer(api, budget.wrap(new_client(api, provider.url, is_async)), is_async, stream=True)
    assert estimates() == [("interrupted", 2)]
    if api in ("messages", "gemini"):  # These two state the input at the start.
        assert events("record")[0]["input_tokens"] == INPUT_TOKENS


@every_api
@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_an_abandoned_stream_is_estimated(provider, budget, api, ending):
    provider.script.append("stall")
    client = budget.wrap(new_client(api, provider.url))
    chunks = ask(api, client, stream=True)
    first_word(chunks)
    assert budget.remaining().usd < Decimal("0.999")
    if ending == "closed":
        chunks.close()
    del chunks
    gc.collect()
    assert (budget.check().records, estimates()) == (1, [("interrupted", 2)])


def test_a_stream_that_was_never_read_counts_its_input(provider, budget):
    ask("chat", budget.wrap(new_client("chat", provider.url)), stream=True)
    gc.collect()
    assert (budget.check().records, estimates()) == (1, [("interrupted", 0)])


def test_a_stream_that_is_left_at_its_last_event_is_exact(provider, budget):
    chunks = ask("messages", budget.wrap(new_client("messages", provider.url)), stream=True)
    next(chunk for chunk in chunks if chunk.type == "message_stop")
    assert totals() == provider.account()


@every_api
@plain_and_streamed
def test_a_cancelled_task_is_estimated(provider, budget, api, stream):
    provider.script.append("stall" if stream else "pause")
    client = budget.wrap(new_client(api, provider.url, True))

    async def read(seen):
        async for chunk in await ask(api, client, True, stream):
            if "Hello" in str(chunk):
                seen.set()

    async def main():
        seen = asyncio.Event()
        task = asyncio.create_task(read(seen))
        await (seen.wait() if stream else asyncio.to_thread(provider.arrived.acquire))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert (budget.check().records, estimates()) == (1, [("interrupted", 2 if stream else 0)])


@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
@plain_and_streamed
def test_a_reply_without_usage_is_never_free(provider, budget, api, stream):
    provider.script.append("silent")
    answer(api, budget.wrap(new_client(api, provider.url)), stream=stream)
    ((cause, output),) = estimates()
    assert (cause, 4 <= output <= 12) == ("unreported", True)


def test_absurd_usage_counts_as_the_worst_case(provider, budget):
    provider.script.append({"usage": {"input_tokens": 10**15, "output_tokens": 10**15}})
    answer("messages", budget.wrap(new_client("messages", provider.url)))
    assert estimates() == [("unreported", OUTPUT_TOKENS)]


def test_a_caller_who_asks_for_a_chat_streams_usage_gets_it(provider, budget):
    client, usage = new_client("chat", provider.url), {"stream_options": {"include_usage": True}}
    chunks = answer("chat", budget.wrap(client), stream=True, **usage)
    assert totals() == provider.account()
    assert chunks == answer("chat", client, stream=True, **usage)
    assert chunks[-1]["usage"]["completion_tokens"] == OUTPUT_TOKENS


@sync_and_async
def test_a_server_that_refuses_the_usage_option_still_works(provider, budget, is_async):
    provider.script += ["strict"] * 3
    client = budget.wrap(new_client("chat", provider.url, is_async))
    chunks = answer("chat", client, is_async, stream=True)
    assert chunks == answer("chat", new_client("chat", provider.url), stream=True)
    assert ["stream_options" in body for _, body in provider.requests] == [True, False, False]
    assert [cause for cause, _ in estimates()] == ["unreported"]


def test_helpers_and_raw_responses_count_once_each(provider, budget):
    from pydantic import BaseModel

    class Answer(BaseModel):
        answer: int

    claude, gpt, gemini = (
        budget.wrap(new_client(api, provider.url)) for api in ("messages", "chat", "gemini")
    )
    request = {"model": "m", "messages": HI, "max_tokens": 100}
    with claude.messages.stream(**request) as stream:
        assert stream.get_final_text() == "Hello there, wörld"
    claude.beta.messages.create(**request)
    assert claude.messages.with_raw_response.create(**request).parse().id == "msg_1"
    with gpt.chat.completions.with_streaming_response.create(**request, stream=True) as raw:
        assert not any("usage" in line for line in raw.iter_lines())
    assert raw.elapsed.total_seconds() > 0
    parsed = gpt.chat.completions.parse(**request, response_format=Answer)
    assert parsed.choices[0].message.parsed == Answer(answer=42)
    with gpt.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().usage is None
    gpt.embeddings.create(model="m", input="Hi")
    gemini.chats.create(model="m").send_message("Hi")
    assert totals() == provider.account()
    assert (len(provider.served), {cause for cause, _ in estimates()}) == (8, {None})


def test_a_stream_that_an_event_hook_has_read_counts_and_looks_the_same(provider, budget):
    import httpx2

    http_client = httpx2.Client(event_hooks={"response": [httpx2.Response.read]})
    client = new_client("chat", provider.url, http_client=http_client)
    chunks = answer("chat", budget.wrap(client), stream=True)
    assert totals() == provider.account()
    assert chunks == answer("chat", client, stream=True)


@every_api
def test_the_original_stays_unmetered_and_wrapping_twice_counts_once(provider, budget, api):
    original = new_client(api, provider.url)
    twice = Budget("c").wrap(budget.wrap(original))
    answer(api, twice)
    with pytest.raises(InputError, match="already spends from 'c'"):
        Budget("other").wrap(twice)
    del twice
    gc.collect()
    answer(api, original)
    assert (len(provider.served), totals().usd_nanos) == (2, COST_NANOS)


@every_api
def test_the_copy_outlives_the_original(provider, budget, api):
    client = budget.wrap(new_client(api, provider.url))
    gc.collect()
    answer(api, client)
    assert totals().usd_nanos == COST_NANOS


@pytest.mark.parametrize("api", ["messages", "chat"])
def test_copies_stay_metered_even_with_another_http_client(provider, budget, api):
    import httpx2

    client = budget.wrap(new_client(api, provider.url))
    answer(api, client.with_options(timeout=5))
    answer(api, client.copy().with_options(http_client=httpx2.Client()).with_options(timeout=5))
    assert (totals(), len(provider.served)) == (provider.account(), 2)


@pytest.mark.parametrize("what", [None, "client", object(), dict])
def test_only_a_client_can_be_wrapped(what):
    with pytest.raises(InputError, match="anthropic, openai or google-genai"):
        Budget("c").wrap(what)


@pytest.mark.parametrize(
    "options",
    [
        {"reserve": "0.30"},
        {"wait": -1},
        {"wait": float("nan")},
        {"ttl": 0},
        {"ttl": True},
        {"default_output_tokens": "lots"},
    ],
)
def test_bad_options_are_named(provider, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} must be"):
        Budget("c").wrap(new_client("chat", provider.url), **options)


def test_without_reserving_it_only_checks_first(provider):
    client = Budget("c", max_usd="0.0015").wrap(new_client("chat", provider.url), reserve=False)
    answer("chat", client)
    answer("chat", client)
    with pytest.raises(BudgetExceeded):
        answer("chat", client)
    assert totals() == provider.account() == (224, 2 * COST_NANOS, 0, 2)


@pytest.mark.parametrize("api", ["messages", "chat", "gemini"])
def test_a_broken_policy_stops_requests_with_its_own_error(provider, api):
    client = Budget("c").wrap(new_client(api, provider.url, retries=2))
    configure("broken")
    with pytest.raises(PolicyError, match=r"forge\.toml"):
        answer(api, client)
    assert provider.requests == []


def test_a_failed_record_stops_further_requests_until_it_is_stored(
    provider, budget, project, caplog
):
    client = budget.wrap(new_client("messages", provider.url))
    provider.script.append("stall")
    chunks = ask("messages", client, stream=True)
    (project / ".forge").rename(project / "aside")
    blocker = write(".forge", "")
    provider.resume.set()
    assert list(chunks)[-1].type == "message_stop"
    assert "has yet to record a call" in caplog.text
    with pytest.raises(StoreError):
        answer("messages", client)
    blocker.unlink()
    (project / "aside").rename(project / ".forge")
    answer("messages", client)
    assert (totals(), len(provider.requests)) == (provider.account(), 2)


def test_an_outage_keeps_the_spend_and_stops_further_requests(provider, shared):
    configure(PRICES)
    client = Budget("c").wrap(new_client("chat", provider.url))
    provider.script.append("stall")
    chunks = ask("chat", client, stream=True)
    shared.stop()
    provider.resume.set()
    assert len(list(chunks)) == 4
    with pytest.raises(StoreError, match="shared store"):
        answer("chat", client)
    shared.start()
    answer("chat", client)
    assert (totals(), len(provider.requests)) == (provider.account(), 2)


def test_records_carry_the_budgets_labels_and_nothing_is_printed(provider, capfd):
    answer("chat", Budget("c", actor="ada", session="s").wrap(new_client("chat", provider.url)))
    assert capfd.readouterr() == ("", "")
    assert [(e["actor"], e["session"], e["model"]) for e in events("record")] == [("ada", "s", "m")]
