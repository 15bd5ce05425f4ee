"""Passes a streamed reply on to the caller, and finishes its call however the stream ends."""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from forge.metering import background
from forge.metering.admission import MeteredCall
from forge.metering.framing import Events
from forge.metering.replies import ReplyReader


class _Stream:
    def __init__(
        self, response: Any, call: MeteredCall, reply: ReplyReader, events: Events
    ) -> None:
        self._call, self._reply, self._events = call, reply, events
        self._source, self._decoding = response.stream, None
        if encoding := response.headers.pop("content-encoding", None):
            # A second response decompresses the bytes, and the caller's then has no need to.
            headers = {"content-encoding": encoding}
            self._decoding = type(response)(200, headers=headers, stream=self._source)
            response.headers.pop("content-length", None)

    @property
    def elapsed(self) -> object:
        """httpx2 reads a response's duration from its stream."""
        return getattr(self._source, "elapsed", None)

    def __del__(self) -> None:
        self._call.finish()


class _SyncStream(_Stream):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._decoding.iter_bytes() if self._decoding else self._source:
                shown = self._events.feed(chunk)
                if self._reply.is_over:  # The caller may never ask for more than this.
                    background.wait(self._call.finish())
                yield shown
            last = self._events.flush()
        finally:
            background.wait(self._call.finish())
        yield last

    def close(self) -> None:
        try:
            self._source.close()
        finally:
            background.wait(self._call.finish())


class _AsyncStream(_Stream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._decoding.aiter_bytes() if self._decoding else self._source:
                shown = self._events.feed(chunk)
                if self._reply.is_over:
                    await background.wait_async(self._call.finish())
                yield shown
            last = self._events.flush()
        except Exception:
            await background.wait_async(self._call.finish())
            raise
        finally:
            self._call.finish()  # A cancelled or collected reader cannot wait.
        await background.wait_async(self._call.finish())
        yield last

    async def aclose(self) -> None:
        ending = self._call.finish()
        await self._source.aclose()
        await background.wait_async(ending)


@cache
def stream_class(httpx: ModuleType, *, is_async: bool) -> type[_Stream]:
    """Return the class of a metered stream for httpx or httpx2, which each check its type."""
    bases = (
        (_AsyncStream, httpx.AsyncByteStream) if is_async else (_SyncStream, httpx.SyncByteStream)
    )
    return type("MeteredStream", bases, {})
