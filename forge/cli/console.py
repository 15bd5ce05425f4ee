"""Output that survives an ASCII terminal and a closed pipe, and the exit codes."""

import codecs
import io
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TextIO

from forge.core.text import printable
from forge.core.verdict import Judgement


class Exit:
    OK = 0
    EXCEEDED = 1
    BAD_INPUT = 2
    NO_VERDICT = 3
    COMMAND_FAILED = 4
    INTERRUPTED = 130


def prepare() -> None:
    codecs.register_error("forge", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="forge")


def out(text: str, *, flush: bool = True) -> bool:
    """Print a line. False once the reader has gone, which is no error."""
    try:
        _write(sys.stdout, text, flush=flush)
    except BrokenPipeError:
        return False
    return True


def out_json(value: object) -> None:
    out(json.dumps(value))


def note(text: str) -> None:
    err(f"forge: {text}")


def err(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, printable(text), flush=True)


def flush_notes(notes: list[str]) -> None:
    for text in dict.fromkeys(notes):
        note(text)
    notes.clear()


def verdict(
    judgement: Judgement,
    notes: list[str],
    *,
    as_json: bool,
    more: Mapping[str, object] | None = None,
) -> int:
    """Print the verdict. It stands as the exit code even if it cannot be printed."""
    notes += judgement.advice()
    try:
        if as_json:
            out_json({**judgement.as_json(), **(more or {})})
        else:
            out(f"{judgement.ledger_line()}\n{judgement.verdict_line()}")
    except OSError as error:
        notes.append(f"the verdict could not be printed: {error.strerror}")
    return Exit.EXCEEDED if judgement.status == "exceeded" else Exit.OK


def use_utf8() -> None:
    """For documents that declare their own encoding, whatever the terminal's is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="forge")


def can_print(text: str) -> bool:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "ignore").decode(encoding) == text


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return is_terminal(sys.stdout) and not plain


def _write(stream: TextIO | None, text: str, *, flush: bool) -> None:
    if stream is None:
        return
    try:
        stream.write(text + "\n" if text else "")
        if flush:
            stream.flush()
    except OSError:
        # Otherwise Python flushes again at exit, fails, and changes the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = error.object[error.start : error.end].replace("—", "-")
    return text.encode("ascii", "backslashreplace").decode(), error.end
