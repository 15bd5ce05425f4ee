"""Reads what a provider's SDK or an agent framework returned, or says what to pass instead."""

from forge.core.entries import MAX_LABEL_BYTES
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import clip
from forge.pricing.readers import (
    anthropic,
    bedrock,
    claude_agent,
    gemini,
    langchain,
    openai,
    pydantic_ai,
)
from forge.pricing.readers.fields import Body, Fields, Unreadable, part
from forge.pricing.readers.refusals import refuse_known_mistakes

#: Frameworks come first, because they reuse the providers' field names with other meanings.
_READERS = (
    (claude_agent.recognizes, claude_agent.read),
    (pydantic_ai.recognizes, pydantic_ai.read),
    (langchain.recognizes, langchain.read),
    (bedrock.recognizes, bedrock.read),
    (anthropic.recognizes, anthropic.read),
    (openai.recognizes, openai.read),
    (gemini.recognizes, gemini.read),
)

#: The events that end a stream, and the field in which each holds the whole response.
_FINAL_EVENTS = {
    "message_stop": "message",
    "response.completed": "response",
    "response.done": "response",
    "response.failed": "response",
    "response.incomplete": "response",
}


def read_response(response: object, model: str | None) -> Response:
    """Return what decides the price of a response. Raise InputError rather than guess.

    `model` names the model where the response does not, or overrides it.
    """
    try:
        body = _unwrapped(Fields(response))
        refuse_known_mistakes(type(response).__name__, body)
        return _named(_read(body), model)
    except (Unreadable, InputError) as error:
        reason = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = f"a field has an unexpected shape ({error}). Pass the response unchanged"
    raise InputError(f"record_usage cannot read this {type(response).__name__}: {reason}")


def _unwrapped(body: Body) -> Body:
    field = _FINAL_EVENTS.get(str(body.get("type")))
    if field and part(body, field):
        return part(body, field)
    if bedrock.recognizes(part(body, "metadata")):  # the last event of a Converse stream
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
