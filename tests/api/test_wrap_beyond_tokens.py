"""What a wrapped client reserves and records beside one plain reply's token counts."""

import re
import subprocess
import sys
from decimal import Decimal

import pytest

from forge import Budget, BudgetExceeded, UnmeteredWarning
from tests.support import REPOSITORY, configure_personal, events, forge, sdks, totals
from tests.support.sdks import HI, answer, ask, canned, canned_client

priced = sdks.priced
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("priced")]
SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"


@pytest.fixture(autouse=True)
def no_earlier_calls(monkeypatch):
    monkeypatch.setattr("forge.api.sdk.errors._warned", set())
    monkeypatch.setattr("forge.metering.admission._running", {})


def response(model="m", prompt=1000, output=100, **fields):
    usage = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
    head = {"id": "resp_1", "object": "response", "status": "completed", "output": []}
    return head | {"model": model, "usage": usage} | fields


def message(model="m", prompt=1000, output=100):
    usage = {"input_tokens": prompt, "output_tokens": output}
    return {"id": "msg_1", "type": "message", "model": model, "content": [], "usage": usage}


def held(api, **request):
    """Return the dollars that a request would reserve."""
    with pytest.raises(BudgetExceeded) as raised:
        ask(api, Budget("probe", max_usd=0).wrap(canned_client(api)), **request)
    return Decimal(re.search(r"\(usd (.*?)\)", str(raised.value))[1])


def spent():
    return totals().only("tokens", "usd_nanos")


IMAGE_TOOL = {"type": "image_generation", "model": "gpt-image-1"}
IMAGE = {"type": "image_generation_call", "status": "completed", "result": "A" * 10_000}
IMAGE |= {"quality": "high", "size": "1024x1024"}
DRAWN = response(
    output=0, tool_usage={"image_gen": {"input_tokens": 50, "output_tokens": 4160}}
) | {"output": [IMAGE]}
IMAGE_NANOS = 50 * 5000 + 4160 * 40_000


@pytest.mark.parametrize("stream", [False, True])
def test_images_are_priced_by_the_requests_tool_and_never_cross_the_ceiling(stream):
    reply = [{"type": "response.completed", "response": DRAWN}] if stream else DRAWN
    client = Budget("c", max_usd=1).wrap(canned_client("responses", *[reply] * 20))
    with pytest.raises(BudgetExceeded, match="max_tool_calls"):
        for _ in range(20):
            answer("responses", client, stream=stream, tools=[IMAGE_TOOL])
    assert totals().usd_nanos == 3 * (IMAGE_NANOS + 1_000_000)


def test_an_image_in_a_broken_stream_counts():
    stream = [{"type": "response.output_item.done", "output_index": 0, "item": IMAGE}]
    client = Budget("c").wrap(canned_client("responses", stream))
    answer("responses", client, stream=True, tools=[IMAGE_TOOL])
    assert [(e["model"], e["output_tokens"], e["usage_estimated"]) for e in events("record")] == [
        ("m", 0, "interrupted"),
        ("gpt-image-1", 4160, "interrupted"),
    ]


def test_openais_tools_are_reserved_for_as_often_as_they_may_run():
    def more(tool, calls):
        return held("responses", tools=[tool], max_tool_calls=calls + 10) - held(
            "responses", tools=[tool], max_tool_calls=10
        )

    assert more({"type": "file_search"}, 40) == Decimal("0.10")
    assert more({"type": "web_search"}, 40) == Decimal("0.40")
    assert more(IMAGE_TOOL, 20) > Decimal("3.33")
    assert more(IMAGE_TOOL | {"quality": "low"}, 20) < more(IMAGE_TOOL, 20) / 5


STARTED = response(background=True, status="in_progress", usage=None)
CALL = {"type": "function_call", "name": "ls"}
ENDED = response(output=50_000, background=True) | {"output": [CALL]}
START = [
    {"type": "response.created", "response": STARTED},
    {"type": "response.output_item.added", "output_index": 0, "item": CALL},
    {"type": "response.output_text.delta", "delta": "Hello"},
]
END = [{"type": "response.completed", "response": ENDED}]
WHOLE = (51_000, 501_000_000, 1)


def test_a_background_stream_that_is_resumed_counts_whole_and_once(either_store):
    configure_personal("[prices.m]\ninput = 1\noutput = 10\n[daily]\nmax_usd = 5")
    budget = Budget("c", max_usd=1)
    client = budget.wrap(canned_client("responses", START, START[2:], END, END, ENDED))
    answer("responses", client, stream=True, background=True, limit=60_000)
    list(client.responses.retrieve("resp_1", stream=True, starting_after=1))
    assert budget.remaining().usd < Decimal("0.40")
    for _ in range(2):
        list(client.responses.retrieve("resp_1", stream=True, starting_after=2))
    budget.record_usage(client.responses.retrieve("resp_1"))
    assert (totals()[:3], budget.remaining().usd) == (WHOLE, Decimal("0.499"))
    personal = forge("budget report --global --json").json
    assert sum(row["usd_nanos"] for row in personal) == WHOLE[1]


@pytest.mark.parametrize("last", ["retrieve", "cancel"])
def test_a_background_response_that_is_polled_counts_even_over_budget(last):
    budget = Budget("c", max_usd=1)
    client = budget.wrap(canned_client("responses", STARTED, STARTED, ENDED))
    ask("responses", client, background=True)
    Budget("c").record(usd=2)
    client.responses.retrieve("resp_1")
    getattr(client.responses, last)("resp_1")
    assert spent() == (51_000, 2_501_000_000)


def test_another_process_may_fetch_the_end_of_a_background_response():
    start = (
        "import forge; from tests.support.sdks import *\n"
        f"client = forge.Budget('c').wrap(canned_client('responses', {STARTED}))\n"
        "ask('responses', client, background=True)"
    )
    program = f"import sys; sys.path.append({str(REPOSITORY)!r})\n{start}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "counted only the start of the background response resp_1" in done.stderr
    budget = Budget("c", max_usd=1)
    budget.wrap(canned_client("responses", ENDED)).responses.retrieve("resp_1")
    assert (totals()[:3], budget.remaining().usd) == (WHOLE, Decimal("0.499"))


def test_a_background_interaction_counts_once_it_is_fetched():
    started = {"id": "i1", "model": "m", "status": "in_progress"}
    usage = {"total_input_tokens": 1000, "total_output_tokens": 50_000}
    ended = started | {"status": "completed", "usage": usage}
    client = Budget("c").wrap(canned_client("interactions", started, ended, ended))
    ask("interactions", client, background=True)
    for _ in range(2):
        client.interactions.get("i1")
    assert spent() == WHOLE[:2]


def test_fetching_an_ordinary_response_adds_nothing():
    client = Budget("c").wrap(canned_client("responses", response(), response()))
    client.responses.retrieve(ask("responses", client).id)
    assert totals().only("tokens", "records") == (1100, 1)


def test_a_thread_reserves_what_came_before():
    client = Budget("c", max_usd="0.30").wrap(canned_client("messages", message(prompt=200_000)))
    first = ask("messages", client, extra_body={"thread": {"type": "create"}})
    thread = {"type": "continue", "previous_message_id": first.id}
    with pytest.raises(BudgetExceeded, match=r"200\d\d\d input"):
        ask("messages", client, extra_body={"thread": thread})
    assert held("messages", extra_body={"thread": thread}) > Decimal("0.05")


def test_each_fallback_is_reserved_for_with_its_own_limit_and_speed():
    def with_fallbacks(fallbacks):
        return held("messages", model=SONNET, extra_body={"fallbacks": fallbacks})

    long = {"model": OPUS, "max_tokens": 100_000}
    assert Decimal("2.50") < with_fallbacks([long]) < Decimal("2.51")
    assert with_fallbacks([long | {"speed": "fast"}]) > 5
    assert with_fallbacks("default") > 2 * held("messages", model=SONNET)


SEARCH = {"type": "web_search_20260318", "name": "web_search", "max_uses": 4}
FETCH = {"type": "web_fetch_20260318", "max_uses": 4, "max_content_tokens": 100_000}
ADVISOR = {"type": "advisor_20260301", "model": OPUS, "max_uses": 2, "max_tokens": 20_000}


@pytest.mark.parametrize(
    ("fields", "dollars"),
    [
        # "m" reads the prompt five times, and each result in every later round.
        ({"tools": [SEARCH]}, "0.64"),
        ({"tools": [FETCH]}, "1.50"),
        ({"mcp_servers": [{"name": "a"}]}, "0.75"),
        # Opus reads the prompt and writes its advice twice.
        ({"tools": [ADVISOR]}, "2.30"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "0.20"),
    ],
    ids=["search", "fetch", "mcp", "advisor", "compaction"],
)
def test_anthropics_server_tools_are_reserved_for_every_round(fields, dollars):
    prompt = [{"role": "user", "content": "1" * 100_000}]
    amount = held("messages", extra_body={"messages": prompt, **fields})
    assert Decimal(dollars) <= amount < Decimal(dollars) * Decimal("1.2")


def at_openai(host, model):
    client = canned_client("responses", response(model), url=f"https://{host}")
    return "responses", client, model


def claude_at_vertex(region, model):
    import anthropic

    options = {"project_id": "p", "access_token": "token", "http_client": canned(message(model))}
    return "messages", anthropic.AnthropicVertex(region=region, **options), model


def gemini_at_vertex(region, model):
    from google import genai
    from google.oauth2.credentials import Credentials

    reply = {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100}}
    options = {"project": "p", "credentials": Credentials("token")}
    options["http_options"] = {"httpx_client": canned(reply, package="httpx")}
    return "gemini", genai.Client(vertexai=True, location=region, **options), model


@pytest.mark.parametrize(
    ("make", "everywhere", "region", "model", "percent"),
    [
        (at_openai, "api.openai.com", "eu.api.openai.com", "gpt-5.5", 110),
        (at_openai, "api.openai.com", "us.api.openai.com", "gpt-6.2-sol", 110),
        (at_openai, "api.openai.com", "eu.api.openai.com", "gpt-5-mini-2025-08-07", 100),
        (at_openai, "api.openai.com", "eu.api.openai.com", "gpt-4o", 100),
        (at_openai, "api.x.ai", "us.api.x.ai", "grok-4.6", 110),
        (claude_at_vertex, "global", "us-east5", "claude-sonnet-4-5@20250929", 110),
        (claude_at_vertex, "global", "eu", "claude-opus-5-5", 110),
        (claude_at_vertex, "global", "us-east5", "claude-opus-4-1@20250805", 100),
        (gemini_at_vertex, "global", "europe-west4", "gemini-3.5-flash", 110),
        (gemini_at_vertex, "global", "europe-west4", "gemini-2.5-flash", 100),
    ],
)
def test_a_regional_address_has_the_providers_regional_price(
    make, everywhere, region, model, percent
):
    holds = []
    for place in (everywhere, region):
        api, client, _ = make(place, model)
        with pytest.raises(BudgetExceeded) as raised:
            ask(api, Budget("probe", max_usd=0).wrap(client), model=model)
        holds.append(raised.value.verdict.exceeded[0].spent)
        ask(api, Budget("c").wrap(client), model=model)
    usual, regional = (event["usd_nanos"] for event in events("record"))
    assert (regional * 100, round(100 * holds[1] / holds[0])) == (usual * percent, percent)


def test_a_free_model_fits_any_ceiling():
    reply = {"model": "big-pickle", "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
    client = canned_client("chat", reply, url="https://opencode.ai/zen")
    ask("chat", Budget("c", max_usd=0).wrap(client), model="big-pickle")
    assert spent() == (1100, 0)


def test_a_stored_prompt_counts_and_then_reserves_for_the_model_that_answered():
    client = Budget("c", max_usd=1).wrap(canned_client("responses", response("o1-pro")))
    client.responses.create(prompt={"id": "pmpt_1"})
    assert spent() == (1100, 210_000_000)
    with pytest.raises(BudgetExceeded):
        client.responses.create(prompt={"id": "pmpt_1"})


def test_usage_counts_though_neither_the_request_nor_the_reply_names_a_model():
    Budget("c").wrap(canned_client("responses", response(None))).responses.create(input="Hi")
    assert [(e["tokens"], e["price_estimated"]) for e in events("record")] == [(1100, True)]


@pytest.mark.parametrize("stream", [False, True])
def test_an_unknown_endpoint_warns_and_its_usage_counts_unless_the_caller_records_it(stream):
    usage = {"input_tokens": 50, "output_tokens": 4160, "total_tokens": 4210}
    reply = {"data": [], "usage": usage}
    budget = Budget("c")
    client = budget.wrap(canned_client("chat", *[[reply] if stream else reply] * 3))

    def draw():
        return list(client.images.generate(model="gpt-image-1", prompt="a cat", stream=stream))

    with pytest.warns(UnmeteredWarning, match="/images/generations"):
        draw()
    with budget.reserve(usd=1) as hold:
        draw()
        hold.record_usage(reply, model="gpt-image-1")
    draw()
    assert [event["usd_nanos"] for event in events("record")] == [IMAGE_NANOS] * 3


def test_changing_a_stored_completion_is_not_counted_again():
    reply = {"model": "m", "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
    Budget("c").wrap(canned_client("chat", reply)).chat.completions.update("c1", metadata={})
    assert totals().records == 0


def anthropic_stream(first, last):
    start = message(SONNET) | {"usage": {"output_tokens": 1, **first}}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 200, **last}},
        {"type": "message_stop"},
    ]


FRESH, READ = "input_tokens", "cache_read_input_tokens"


@pytest.mark.parametrize(
    ("first", "last", "right"),
    [
        ({FRESH: 20_000}, {FRESH: 0}, (20_200, 63_000_000)),
        ({FRESH: 20_000, READ: 1000}, {FRESH: 0, READ: 0}, (21_200, 63_300_000)),
        ({FRESH: 20_000, READ: 1000}, {FRESH: 20_000, READ: 0}, (21_200, 63_300_000)),
        ({FRESH: 0}, {FRESH: 20_000}, (20_200, 63_000_000)),
        # This zero is true: the gateway's first figure was a guess, and all of it was cached.
        ({FRESH: 20_000}, {FRESH: 0, READ: 20_000}, (20_200, 9_000_000)),
    ],
)
def test_a_zero_at_the_end_of_a_stream_does_not_erase_the_prompt(first, last, right):
    client = Budget("c").wrap(canned_client("messages", anthropic_stream(first, last)))
    list(client.messages.create(model=SONNET, max_tokens=1000, messages=HI, stream=True))
    assert (spent(), "usage_estimated" in events("record")[0]) == (right, False)


def chat_chunk(prompt, output):
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {"choices": [], "usage": usage}


def gemini_chunk(prompt, output):
    usage = {"promptTokenCount": prompt, "candidatesTokenCount": output}
    return {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}


@pytest.mark.parametrize(
    ("api", "chunks"),
    [
        ("chat", [chat_chunk(1000, 1), chat_chunk(0, 100)]),
        ("chat", [chat_chunk(1000, 100), chat_chunk(0, 0)]),
        ("gemini", [gemini_chunk(1000, 1), gemini_chunk(0, 100)]),
    ],
)
def test_nor_does_it_in_another_api(api, chunks):
    answer(api, Budget("c").wrap(canned_client(api, chunks)), stream=True)
    assert spent() == (1100, 2_000_000)


def test_a_prompt_or_an_output_that_is_never_given_is_estimated():
    silent = anthropic_stream({FRESH: 1000, "output_tokens": 0}, {"output_tokens": 0})
    client = Budget("c").wrap(canned_client("messages", message(prompt=0), silent))
    ask("messages", client, system="word " * 800)
    answer("messages", client, stream=True)
    no_prompt, no_output = events("record")
    assert (1000 < no_prompt["input_tokens"] < 1100, no_prompt["output_tokens"]) == (True, 100)
    assert (no_output["output_tokens"], no_output["usage_estimated"]) == (1, "unreported")
