"""Recognizes objects that hold only part of a response's usage, or that of several responses."""

from collections.abc import Callable

from forge.pricing.readers.fields import Body, Unreadable, part

_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_AGENT_SDK_STEP = (
    "it is one step of a Claude Agent SDK query, and steps repeat an unfinished usage. "
    "Pass the query's ResultMessage"
)
_PYDANTIC_AI_RUN = (
    "it is a whole pydantic-ai run, which can span several requests and models. "
    "Pass each ModelResponse in the result's new_messages()"
)


def _type_starts(body: Body, *starts: str) -> bool:
    return str(body.get("type")).startswith(starts)


def _is_agent_sdk_step(body: Body) -> bool:
    return "session_id" in body and any(name in body for name in ("event", "message", "content"))


#: How to know each kind of object, and what to tell whoever passed it.
_REFUSALS: tuple[tuple[Callable[[Body], bool], str], ...] = (
    (
        lambda body: _type_starts(body, *_ANTHROPIC_EVENTS),
        "it is one event of a stream, with only part of the usage. "
        "Pass the stream's get_final_message()",
    ),
    (
        lambda body: _type_starts(body, "response."),
        "it is one event of a stream. Pass the response.completed or response.done event",
    ),
    (_is_agent_sdk_step, _AGENT_SDK_STEP),
    (
        lambda body: "raw_responses" in body,
        "it is a whole run of the OpenAI Agents SDK. Pass each of its raw_responses, with model=",
    ),
    (
        lambda body: "generations" in body or "messages" in body,
        "it can hold several responses. Pass each new AIMessage in it",
    ),
    (
        lambda body: "message" in body and "usage" in part(body, "message"),
        "it is a wrapper around a response. Pass its message",
    ),
)

#: The same for classes that their fields do not give away, by the name of the class.
_REFUSED_CLASSES = {
    "AgentRun": _PYDANTIC_AI_RUN,
    "AgentRunResult": _PYDANTIC_AI_RUN,
    "RunUsage": _PYDANTIC_AI_RUN,
    "StreamedRunResult": _PYDANTIC_AI_RUN,
    "StreamedRunResultSync": _PYDANTIC_AI_RUN,
    "AssistantMessage": _AGENT_SDK_STEP,
}


def refuse_known_mistakes(class_name: str, body: Body) -> None:
    """Raise Unreadable for an object that would be priced wrongly, and say what to pass."""
    if class_name in _REFUSED_CLASSES:
        raise Unreadable(_REFUSED_CLASSES[class_name])
    for applies, advice in _REFUSALS:
        if applies(body):
            raise Unreadable(advice)
