"""Prints in a way that survives an ASCII terminal and a closed pipe, and names the exit codes."""

import codecs
import errno
import io
import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TextIO

from forge.core import system, wording
from forge.core.context import Context
from forge.core.text import printable
from forge.core.verdict import Judgement


class Exit:
    """The exit codes. Scripts depend on them."""

    OK = 0
    EXCEEDED = 1
    BAD_INPUT = 2
    NO_VERDICT = 3
    COMMAND_FAILED = 4
    INTERRUPTED = 130


class Console:
    """Gives a command its input, its output and its context."""

    def __init__(
        self,
        context: Context,
        stdin: TextIO | None,
        stdout: TextIO | None,
        await_reader: Callable[[], None] = lambda: None,
    ) -> None:
        """`await_reader` returns once the caller has all the output so far."""
        self.await_reader = await_reader
        self.context, self.stdin, self._stdout = context, stdin, stdout
        codecs.register_error("forge", _spell_out)
        for stream in (stdout, context.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="forge")

    def out(self, text: str, *, flush: bool = True) -> bool:
        """Print a line on stdout. Return False once the reader has gone, which is no error."""
        try:
            _write(self._stdout, text, flush=flush)
        except BrokenPipeError:
            return False
        return True

    def wait(self, seconds: float) -> bool:
        """Wait for a time, unless the reader of stdout has gone. Return False if it has."""
        import select

        if self._stdout is not None and hasattr(select, "poll"):
            with suppress(OSError):  # The stream has no file behind it.
                watch = select.poll()
                watch.register(self._stdout, 0)
                if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in watch.poll(0)):
                    return False
        time.sleep(seconds)
        return True

    def out_json(self, value: object) -> None:
        """Print a value on stdout as one line of JSON."""
        self.out(json.dumps(value))

    def err(self, text: str) -> None:
        """Print a line on stderr."""
        with suppress(OSError):
            _write(self.context.stderr, printable(text), flush=True)

    def tell(self, text: str) -> None:
        """Print a note on stderr at once."""
        self.err(f"forge: {text}")

    def note(self, *texts: str) -> None:
        """Add notes, which are printed on stderr when the command ends."""
        for text in texts:
            self.context.note(text)

    def verdict(
        self, judgement: Judgement, *, as_json: bool, more: Mapping[str, object] | None = None
    ) -> int:
        """Print a judgement and return its exit code, which stands even if printing fails."""
        self.note(*wording.advice(judgement))
        try:
            if as_json:
                self.out_json({**judgement.as_json(), **(more or {})})
            else:
                self.out(wording.both_lines(judgement))
        except OSError as error:
            self.note(f"the verdict could not be printed: {error.strerror}")
        return Exit.EXCEEDED if judgement.status == "exceeded" else Exit.OK

    def use_utf8(self) -> None:
        """Switch stdout to UTF-8, for a document that declares its own encoding."""
        if isinstance(self._stdout, io.TextIOWrapper):
            self._stdout.reconfigure(encoding="utf-8", errors="forge")

    def can_print(self, text: str) -> bool:
        """Return whether stdout's encoding has every character of a text."""
        encoding = getattr(self._stdout, "encoding", None) or "utf-8"
        return text.encode(encoding, "ignore").decode(encoding) == text

    def wants_colour(self) -> bool:
        """Return whether stdout is a terminal whose user has not turned colour off."""
        env = self.context.env
        return is_terminal(self._stdout) and not (env.get("NO_COLOR") or env.get("TERM") == "dumb")


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether a stream is open and connected to a terminal."""
    return stream is not None and stream.isatty()


def _write(stream: TextIO | None, text: str, *, flush: bool) -> None:
    if stream is None:
        return
    try:
        stream.write(text + "\n" if text else "")
        if flush:
            stream.flush()
    except OSError as error:
        # Otherwise Python flushes again at exit, fails, and changes the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if system.IS_WINDOWS and error.errno == errno.EINVAL:  # That is its word for a closed pipe.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end].replace("—", "-")
    return text.encode("ascii", "backslashreplace").decode(), error.end
