"""Users' text, made safe to store, to print and to paste into a shell."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_decode_json = json.JSONDecoder().raw_decode
_SHELL_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)


def storable(text: str) -> str:
    """Spell out what databases and JSON readers reject: NUL and lone surrogates."""
    try:
        # In an ASCII locale, UTF-8 arguments arrive as escaped bytes and must name the same change.
        content = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        content = text.encode("utf-8", "backslashreplace")
    return content.decode("utf-8", "backslashreplace").replace("\0", "\\x00")


def json_size(text: str) -> int:
    return len(json.dumps(text)) - 2


def parse_json(line: bytes) -> Any:
    """`json.loads` for millions of lines: it skips the guessing of each one's encoding."""
    text = line.decode(errors="replace").strip("\ufeff \t\r\n")
    value, end = _decode_json(text)
    if end < len(text):
        raise ValueError("more follows the JSON value")
    return value


def clip(text: str, limit_bytes: int) -> str:
    """Storable text within a size as JSON. A checksum keeps two shortened texts apart."""
    if len(text) * 2 <= limit_bytes and text.isascii() and text.isprintable():
        return text
    text = storable(text)
    if json_size(text) <= limit_bytes:
        return text
    ending = f"...{zlib.crc32(text.encode()):08x}"
    text = text[: limit_bytes - len(ending)]
    while (excess := json_size(text) + len(ending) - limit_bytes) > 0:
        text = text[: -max(1, excess // 12)]
    return text + ending


def printable(text: str) -> str:
    """One line of text that cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shown(value: object) -> str:
    """A rejected value, short enough to quote in a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a table"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"'{printable(text if len(text) <= 60 else text[:57] + '...')}'"


def shell_word(text: str) -> str:
    """Like `shlex.quote`, but control characters stay visible and still paste correctly."""
    if _SHELL_SAFE.fullmatch(text):
        return text
    if not _UNPRINTABLE.search(text):
        return "'" + text.replace("'", "'\"'\"'") + "'"
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    escaped = _UNPRINTABLE.sub(lambda c: "".join(f"\\x{b:02x}" for b in c[0].encode()), escaped)
    return f"$'{escaped}'"


def change_flag(change: str) -> str:
    return f"--change{'=' if change.startswith('-') else ' '}{shell_word(change)}"


def nearest(word: str, choices: Iterable[str]) -> str:
    return near_miss(word, choices, 0) or ""


def near_miss(word: str, choices: Iterable[str], likeness: float) -> str | None:
    """The nearest choice, if it is at least that much like `word`."""
    import difflib

    return next(iter(difflib.get_close_matches(word[:100], list(choices), 1, likeness)), None)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def note_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)
