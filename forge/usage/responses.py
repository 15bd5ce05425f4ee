"""Reads what a provider's SDK or an agent framework returned, or says what to pass instead."""

from typing import NamedTuple

from forge.core.entries import MAX_LABEL_BYTES
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import clip
from forge.usage import frameworks, providers
from forge.usage.fields import Body, Fields, Unreadable, part

#: Frameworks come first, because they reuse the providers' field names with other meanings.
_READERS = (
    (frameworks.is_claude_agent, frameworks.read_claude_agent),
    (frameworks.is_pydantic_ai, frameworks.read_pydantic_ai),
    (frameworks.is_langchain, frameworks.read_langchain),
    (providers.is_bedrock, providers.read_bedrock),
    (providers.is_anthropic, providers.read_anthropic),
    (providers.is_openai, providers.read_openai),
    (providers.is_gemini, providers.read_gemini),
)

#: The events that end a stream, and the field in which each holds the whole response.
_FINAL_EVENTS = {
    "message_stop": "message",
    "response.completed": "response",
    "response.done": "response",
    "response.failed": "response",
    "response.incomplete": "response",
}

_ID_FIELDS = ("id", "responseId", "response_id", "provider_response_id", "uuid")

_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_AGENT_SDK_STEP = (
    "it is one step of a Claude Agent SDK query, and steps repeat an unfinished usage. "
    "Pass the query's ResultMessage"
)
_PYDANTIC_AI_RUN = (
    "it is a whole pydantic-ai run, which can span several requests and models. "
    "Pass each ModelResponse in the result's new_messages()"
)
#: Classes whose fields do not give them away, and what to tell whoever passed one.
_REFUSED_CLASSES = {
    "AgentRun": _PYDANTIC_AI_RUN,
    "AgentRunResult": _PYDANTIC_AI_RUN,
    "RunUsage": _PYDANTIC_AI_RUN,
    "StreamedRunResult": _PYDANTIC_AI_RUN,
    "StreamedRunResultSync": _PYDANTIC_AI_RUN,
    "AssistantMessage": _AGENT_SDK_STEP,
}


def read_response(response: object, model: str | None) -> Response:
    """Return what decides the price of a response. Raise InputError rather than guess.

    `model` names the model where the response does not, or overrides it.
    """
    try:
        body = _unwrapped(Fields(response))
        _refuse_known_mistakes(type(response).__name__, body)
        return _named(_read(body), model)
    except (Unreadable, InputError) as error:
        reason = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = f"a field has an unexpected shape ({error}). Pass the response unchanged"
    raise InputError(f"record_usage cannot read this {type(response).__name__}: {reason}")


class Origin(NamedTuple):
    """Says how to know a response when it is reported again."""

    id: str | None
    #: A background response can be fetched any number of times.
    is_background: bool
    #: The session of the Claude Agent SDK whose running total it gives.
    total_of: str | None
    #: Whether that total has the session's tokens. Old versions give only the last turn's.
    totals_tokens: bool


def origin_of(response: object) -> Origin:
    """Return the origin of a response that `read_response` has read."""
    body = _unwrapped(Fields(response))
    own_id = next((str(body[name]) for name in _ID_FIELDS if body.get(name)), None)
    session = body.get("session_id") if frameworks.is_claude_agent(body) else None
    is_background = body.get("background") is True
    return Origin(own_id, is_background, session and str(session), bool(frameworks.by_model(body)))


def _unwrapped(body: Body) -> Body:
    field = _FINAL_EVENTS.get(str(body.get("type")))
    if field and part(body, field):
        return part(body, field)
    if providers.is_bedrock(part(body, "metadata")):  # the last event of a Converse stream
        return part(body, "metadata")
    return body


def _read(body: Body) -> Response:
    for recognizes, read in _READERS:
        if recognizes(body):
            return read(body)
    raise Unreadable(
        "it holds no usage with token counts. Pass a whole response from Anthropic, OpenAI, "
        "Gemini, Bedrock, LiteLLM, LangChain, pydantic-ai or the Claude Agent SDK (of a stream, "
        "the final one), or model= and the token kinds"
    )


def _named(response: Response, model: str | None) -> Response:
    """Give the response and its own passes their final name, cut to the length of a label."""
    name = clip(str(model or response.model), MAX_LABEL_BYTES)
    if not name:
        raise Unreadable("it names no model, so give model= as well")
    passes = tuple(
        (name if each == response.model else clip(str(each), MAX_LABEL_BYTES), usage)
        for each, usage in response.passes
    )
    # The caller's spelling of the model also decides whose prices apply.
    overridden = response.model and name != response.model
    provider = None if overridden or not response.provider else str(response.provider)
    return response._replace(
        model=name, passes=passes, provider=provider and clip(provider, MAX_LABEL_BYTES)
    )


def _refuse_known_mistakes(class_name: str, body: Body) -> None:
    """Refuse an object that holds only part of a response's usage, or that of several."""
    kind = str(body.get("type"))
    if class_name in _REFUSED_CLASSES:
        raise Unreadable(_REFUSED_CLASSES[class_name])
    if kind.startswith(_ANTHROPIC_EVENTS):
        raise Unreadable(
            "it is one event of a stream, with only part of the usage. "
            "Pass the stream's get_final_message()"
        )
    if kind.startswith("response."):
        raise Unreadable(
            "it is one event of a stream. Pass the response.completed or response.done event"
        )
    if "session_id" in body and any(name in body for name in ("event", "message", "content")):
        raise Unreadable(_AGENT_SDK_STEP)
    if "raw_responses" in body:
        raise Unreadable(
            "it is a whole run of the OpenAI Agents SDK. "
            "Pass each of its raw_responses, with model="
        )
    if "generations" in body or "messages" in body:
        raise Unreadable("it can hold several responses. Pass each new AIMessage in it")
    if "usage" in part(body, "message"):
        raise Unreadable("it is a wrapper around a response. Pass its message")
