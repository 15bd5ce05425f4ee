"""The clouds' variants of each client, the size of a hold, and the calls that are not metered."""

import asyncio
import inspect
import re
import warnings
from decimal import Decimal

import pytest

from forge import Budget, BudgetExceeded, InputError, UnmeteredWarning
from tests.support import configure, events, sdks, totals, write
from tests.support.providers import COST_NANOS, PRICES
from tests.support.sdks import HI, answer, ask, new_client

provider, priced = sdks.provider, sdks.priced
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("priced")]
SONNET = "claude-sonnet-4-5"


@pytest.fixture(autouse=True)
def no_earlier_warnings(monkeypatch):
    monkeypatch.setattr("forge.api.sdk.errors._warned", set())


def cloud_client(name, url):
    import anthropic
    import httpx
    import openai
    from google import genai
    from google.oauth2.credentials import Credentials

    aws = {"aws_access_key": "a", "aws_secret_key": "b", "aws_region": "us-east-1"}
    vertex = {"project": "p", "location": "us-east5", "credentials": Credentials("token")}
    return {
        "messages bedrock": lambda: anthropic.AnthropicBedrock(base_url=url, **aws),
        "messages vertex": lambda: anthropic.AnthropicVertex(
            base_url=url, region="us-east5", project_id="p", access_token="token"
        ),
        "messages foundry": lambda: anthropic.AnthropicFoundry(base_url=url, api_key="key"),
        "chat azure": lambda: openai.AzureOpenAI(azure_endpoint=url, api_key="k", api_version="1"),
        "chat httpx": lambda: new_client("chat", url, http_client=httpx.Client()),
        "gemini vertex": lambda: genai.Client(
            vertexai=True, http_options={"base_url": url}, **vertex
        ),
    }[name]()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "messages bedrock",
        "messages vertex",
        "messages foundry",
        "chat azure",
        "chat httpx",
        "gemini vertex",
    ],
)
def test_each_clouds_client_is_metered(provider, name, stream):
    api, client = name.split()[0], cloud_client(name, provider.url)
    wrapped = Budget("c", max_usd="0.002").wrap(client)
    assert type(wrapped) is type(client)
    assert answer(api, wrapped, stream=stream) == answer(api, client, stream=stream)
    assert totals().usd_nanos == COST_NANOS
    with pytest.raises(BudgetExceeded):
        answer(api, wrapped, stream=stream)


def test_a_request_that_goes_straight_to_the_transport_is_metered(provider):
    from openai.auth import _x509

    client = Budget("c").wrap(new_client("chat", provider.url))
    transport = client._client._transport_for_url(client.base_url)
    assert "_transport_for_url" in inspect.getsource(_x509)
    request = client._client.build_request(
        "POST", f"{provider.url}/v1/chat/completions", json={"model": "m", "messages": HI}
    )
    assert transport.handle_request(request).json()["id"] == "c1"
    assert totals() == provider.account()


def test_bedrock_is_priced_by_the_regional_id_in_the_request(provider):
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    provider.script.append({"model": SONNET})
    answer(
        "messages", Budget("c").wrap(cloud_client("messages bedrock", provider.url)), model=model
    )
    assert [(e["model"], e["usd_nanos"]) for e in events("record")] == [(model, 1_689_600)]


def test_a_price_for_the_requested_name_applies_whatever_the_reply_calls_it(provider):
    provider.script.append({"model": "gpt-4o"})
    answer("chat", Budget("c").wrap(new_client("chat", provider.url)))
    assert totals().usd_nanos == COST_NANOS


def test_an_unknown_models_estimated_price_is_logged_once(provider, caplog):
    client = Budget("c").wrap(new_client("chat", provider.url))
    for _ in range(2):
        answer("chat", client, model="acme")
    assert caplog.text.count("the price of 'acme' is an estimate") == 1


def test_googles_async_half_is_metered_though_aiohttp_is_installed(provider):
    original = new_client("gemini", provider.url)
    client = Budget("c").wrap(original.aio)
    assert original._api_client._use_aiohttp()
    asyncio.run(client.models.generate_content(model="m", contents="Hi"))
    assert totals() == provider.account()
    with pytest.raises(InputError, match="httpx_async_client"):
        Budget("c").wrap(new_client("gemini", provider.url, async_client_args={"ssl": False}))


def test_googles_embeddings_are_estimated(provider):
    client = Budget("c").wrap(new_client("gemini", provider.url))
    client.models.embed_content(model="m", contents="word " * 1000)
    (event,) = events("record")
    assert (event["usage_estimated"], event["output_tokens"]) == ("unreported", 0)
    assert 1250 <= event["input_tokens"] <= 1300


def hold_for(api, provider, **request):
    """Return the dollars, input tokens and output tokens that a request would reserve."""
    with pytest.raises(BudgetExceeded) as raised:
        ask(api, Budget("c", max_usd=0).wrap(new_client(api, provider.url)), **request)
    found = re.search(r"\(usd (.*?)\).* (\d+) input and (\d+) output", str(raised.value))
    return Decimal(found[1]), int(found[2]), int(found[3])


def saying(content):
    return {"extra_body": {"messages": [{"role": "user", "content": content}]}}


def test_the_output_limit_its_default_and_the_number_of_replies_are_reserved(provider):
    for api in sdks.APIS:
        assert hold_for(api, provider, limit=777)[2] == 777
    assert hold_for("chat", provider, limit=None)[2] == 16_384
    assert hold_for("chat", provider, n=3)[2] == 300
    client = Budget("c", max_usd="0.002").wrap(
        new_client("chat", provider.url), default_output_tokens=100
    )
    assert answer("chat", client, limit=None)


@pytest.mark.parametrize(
    ("content", "least", "most"),
    [
        ("the quick brown fox " * 500, 5000, 5100),
        ("0123456789" * 1000, 10_000, 10_100),
        ("漢字" * 1000, 6000, 6100),
        ([{"type": "image", "source": {"type": "base64", "data": "A" * 10**6}}], 6000, 6100),
        ([{"type": "document", "source": {"type": "base64", "data": "A" * 8000}}], 7000, 7100),
        ([{"type": "document", "source": {"type": "file", "file_id": "f"}}], 50_000, 50_100),
    ],
    ids=["prose", "digits", "chinese", "image", "pdf", "file"],
)
def test_the_input_is_bounded_by_its_kind(provider, content, least, most):
    assert least <= hold_for("messages", provider, **saying(content))[1] <= most


def test_whatever_raises_the_price_raises_the_hold(provider):
    def usd(text_options=(), **request):
        content = [{"type": "text", "text": "1" * 100_000, **dict(text_options)}]
        body = saying(content)["extra_body"] | request
        return hold_for("messages", provider, model=SONNET, extra_body=body)[0]

    cached = {"type": "ephemeral"}
    assert Decimal("0.30") < usd() < Decimal("0.31")
    assert Decimal("0.375") < usd({"cache_control": cached}) < Decimal("0.38")
    assert Decimal("0.60") < usd({"cache_control": cached | {"ttl": "1h"}}) < Decimal("0.61")
    assert usd(inference_geo="us") > usd() * Decimal("1.09")
    assert usd(fallbacks=[{"model": SONNET}]) > usd() * 2
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 20}
    assert usd(tools=[search]) > usd() + Decimal("0.35")


def test_a_continued_response_reserves_what_came_before(provider):
    client = Budget("c", max_usd="0.0026").wrap(new_client("responses", provider.url))
    first = ask("responses", client)
    with pytest.raises(BudgetExceeded, match=r"50\d\d\d input"):
        ask("responses", client, previous_response_id="resp_unknown")
    with pytest.raises(BudgetExceeded, match=r"for 1[5-9]\d input"):
        ask("responses", client, previous_response_id=first.id, limit=1000)


UNMETERED = {
    "/v1/messages/batches": ("messages", lambda c: c.messages.batches.create(requests=[])),
    "/v1/images/generations": ("chat", lambda c: c.images.generate(prompt="a cat")),
    "/v1/audio/speech": ("chat", lambda c: c.audio.speech.create(model="m", input="a", voice="v")),
    "/v1/audio/transcriptions": (
        "chat",
        lambda c: c.audio.transcriptions.create(model="m", file=("a.wav", b"\xff\xfe")),
    ),
    "/v1/threads/{id}/runs": ("chat", lambda c: c.post("/threads/thread_A1/runs", cast_to=object)),
    "/v1/rerank": ("chat", lambda c: c.post("/rerank", body={"query": "a"}, cast_to=object)),
    "/cachedContents": ("gemini", lambda c: c.caches.create(model="m")),
}


@pytest.mark.parametrize("name", UNMETERED)
def test_a_paid_endpoint_that_is_not_metered_is_named_once_and_stops_when_over(provider, name):
    (api, call), budget = UNMETERED[name], Budget("c", max_tool_calls=0)
    client = budget.wrap(new_client(api, provider.url))
    with pytest.warns(UnmeteredWarning, match=rf"POST \S*{re.escape(name)},") as caught:
        call(client)
        call(client)
    assert (len(caught), len(provider.requests), totals()) == (1, 2, (0, 0, 0, 0))
    budget.record(tool_calls=1)
    with pytest.raises(BudgetExceeded):
        call(client)


def test_a_filter_turns_the_warning_into_a_refusal_and_free_calls_pass(provider):
    budget = Budget("c", max_tool_calls=0)
    budget.record(tool_calls=1)
    claude, gpt, gemini = (
        budget.wrap(new_client(api, provider.url)) for api in ("messages", "chat", "gemini")
    )
    with warnings.catch_warnings(action="error", category=UnmeteredWarning):
        for refused in [
            lambda: claude.messages.batches.create(requests=[]),
            lambda: gpt.realtime.connect(model="m"),
            lambda: gpt.with_options(timeout=1).responses.connect(),
            lambda: gemini.aio.live.connect(model="m"),
        ] * 2:
            with pytest.raises(UnmeteredWarning):
                refused()
        claude.messages.count_tokens(model="m", messages=HI)
        gpt.models.list()
        gpt.files.create(file=("a.txt", b"text"), purpose="user_data")
        gpt.conversations.create()
        gemini.models.count_tokens(model="m", contents="Hi")
    assert len(provider.requests) == 4


def test_a_project_cannot_shrink_the_personal_hold_with_its_own_prices(provider, tmp_path):
    dear = PRICES.replace("output = 10", "output = 1000")
    write(tmp_path / "home/.config/forge-budget/forge.toml", f"{dear}[daily]\nmax_usd = 0.05")
    configure("[budget]\nmax_usd = 1")
    with pytest.raises(BudgetExceeded, match=r"(?s)personal daily.*\(usd 0\.10"):
        answer("chat", Budget("c").wrap(new_client("chat", provider.url)))
