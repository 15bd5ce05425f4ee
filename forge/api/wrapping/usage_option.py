"""Asks for the usage of an OpenAI chat stream, and hides it from a caller who did not ask."""

import json
import re
from typing import Any

from forge.usage.fields import Body, items, part

_NULL_USAGE = re.compile(rb',\s*"usage":\s*null|"usage":\s*null\s*,\s*')


def with_usage_option(body: Body) -> bytes | None:
    """Return a streaming request's body with the option, or None if it needs no change."""
    options = part(body, "stream_options")
    if body.get("stream") is not True or options.get("include_usage"):
        return None
    changed = {**body, "stream_options": {**options, "include_usage": True}}
    return json.dumps(changed, ensure_ascii=False, separators=(",", ":")).encode()


def rejects_usage_option(status: int, content: bytes) -> bool:
    """Return whether an error says that the server does not know the option."""
    return status in (400, 422) and (b"stream_options" in content or b"include_usage" in content)


def without_usage(block: bytes, event: Body) -> bytes:
    """Return an event's bytes as they would have been without the option."""
    if "usage" not in event:
        return block
    if event["usage"] is None:
        return _NULL_USAGE.sub(b"", block, count=1)
    # A server that puts the usage beside content does so whether or not it is asked.
    return block if any(map(_says_anything, items(event, "choices"))) else b""


def _says_anything(choice: Body) -> bool:
    said: list[Any] = [choice.get("finish_reason"), choice.get("text")]
    return any(said) or any(part(choice, "delta").values())
