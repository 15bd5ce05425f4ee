"""Finds the events in the bytes of a stream, and passes the bytes on.

An OpenAI chat stream gives its usage only if the request has an option for that. Forge adds the
option, and hides what it brings from a caller who did not ask.
"""

import base64
import json
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

from forge.metering.replies import ReplyReader
from forge.usage.fields import Body, items, part

_EVENT_END = re.compile(rb"\r?\n\r?\n|\r\r")
_LONGEST_END = 4

_NULL_USAGE = re.compile(rb',\s*"usage":\s*null|"usage":\s*null\s*,\s*')


def json_object(content: bytes) -> dict[str, Any]:
    """Return the object that some JSON holds, or an empty one if it is anything else."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class ServerSentEvents:
    """Shows a reply the events of a stream. The SDKs' own parsers lose the original bytes."""

    def __init__(self, reply: ReplyReader, *, hides_usage: bool) -> None:
        """With `hides_usage`, the caller does not get the usage that only Forge asked for."""
        self._reply, self._hides_usage = reply, hides_usage
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, and return those that the caller should now get."""
        resume = max(0, len(self._pending) - _LONGEST_END)
        self._pending += chunk
        ends = [found.end() for found in _EVENT_END.finditer(self._pending, resume)]
        blocks = [bytes(self._pending[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
        del self._pending[: ends[-1] if ends else 0]
        shown = b"".join(map(self._see, blocks))
        return shown if self._hides_usage else chunk

    def flush(self) -> bytes:
        """Take the end of the stream, and return the last bytes for the caller."""
        shown = self._see(bytes(self._pending))
        return shown if self._hides_usage else b""

    def _see(self, block: bytes) -> bytes:
        data = b"\n".join(line[5:] for line in block.splitlines() if line.startswith(b"data:"))
        if data.strip() == b"[DONE]":
            self._reply.is_over = True
        elif event := json_object(data or block):  # Gemini sends an error as bare JSON.
            self._reply.see(event)
            if self._hides_usage:
                return _without_usage(block, event)
        return block


class BedrockEvents:
    """Shows a reply the events in Amazon's binary framing, which the SDK reads with botocore."""

    def __init__(self, reply: ReplyReader) -> None:
        self._reply = reply
        self._frames = import_module("botocore.eventstream").EventStreamBuffer()

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, and return them."""
        self._frames.add_data(chunk)
        for frame in self._frames:
            self._reply.has_error |= frame.headers.get(":message-type") in ("exception", "error")
            with suppress(KeyError, TypeError, ValueError):
                self._reply.see(json_object(base64.b64decode(json_object(frame.payload)["bytes"])))
        return chunk

    def flush(self) -> bytes:
        """Take the end of the stream. Nothing was held back."""
        return b""


Events = ServerSentEvents | BedrockEvents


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


def _without_usage(block: bytes, event: Body) -> bytes:
    """Return an event's bytes as they would have been without the option."""
    if "usage" not in event:
        return block
    if event["usage"] is None:
        return _NULL_USAGE.sub(b"", block, count=1)
    # A server that puts the usage beside content does so whether or not it is asked.
    return block if any(map(_says_anything, items(event, "choices"))) else b""


def _says_anything(choice: Body) -> bool:
    return any([choice.get("finish_reason"), choice.get("text"), *part(choice, "delta").values()])
