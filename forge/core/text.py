"""Makes users' text safe to store, to print and to paste into a shell."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_decode_json = json.JSONDecoder().raw_decode
_encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_SHELL_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)


def storable(text: str) -> str:
    """Return text with NUL and lone surrogates spelled out, since databases reject them."""
    try:
        # In an ASCII locale, UTF-8 arguments arrive as escaped bytes and must name the same change.
        content = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        content = text.encode("utf-8", "backslashreplace")
    return content.decode("utf-8", "backslashreplace").replace("\0", "\\x00")


def json_size(text: str) -> int:
    """Return how many bytes a text takes up inside JSON."""
    return len(json.dumps(text)) - 2


def parse_json(line: bytes) -> Any:
    """Return the value on one line. It is faster than `json.loads`, which guesses the encoding."""
    text = line.decode(errors="replace").strip("\ufeff \t\r\n")
    value, end = _decode_json(text)
    if end < len(text):
        raise ValueError("more follows the JSON value")
    return value


def render_json(value: object) -> str:
    """Return a value as one line of ASCII."""
    return _encode_json(value)


def clip(text: str, limit_bytes: int) -> str:
    """Return storable text that fits a size as JSON. A checksum keeps two shortened texts apart."""
    if len(text) * 2 <= limit_bytes and text.isascii() and text.isprintable():
        return text
    text = storable(text)
    if json_size(text) <= limit_bytes:
        return text
    ending = f"...{checksum(text)}"
    text = text[: limit_bytes - len(ending)]
    while (excess := json_size(text) + len(ending) - limit_bytes) > 0:
        text = text[: -max(1, excess // 12)]
    return text + ending


def checksum(text: str) -> str:
    """Return eight characters that tell one text from another."""
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def printable(text: str) -> str:
    """Return text as one line that cannot control a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int) -> str:
    """Return a text of at most so many characters, with its middle left out if need be."""
    kept = max(2, most - 3)
    return text if len(text) <= most else f"{text[: kept - kept // 2]}...{text[-(kept // 2) :]}"


def shown(value: object) -> str:
    """Return a rejected value in quotes, short enough for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a table"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"'{printable(text if len(text) <= 60 else text[:57] + '...')}'"


def shell_word(text: str) -> str:
    """Quote text for a shell. Control characters stay visible and still paste correctly."""
    if _SHELL_SAFE.fullmatch(text):
        return text
    if not _UNPRINTABLE.search(text):
        return "'" + text.replace("'", "'\"'\"'") + "'"
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    escaped = _UNPRINTABLE.sub(lambda c: "".join(f"\\x{b:02x}" for b in c[0].encode()), escaped)
    return f"$'{escaped}'"


def flag_with(flag: str, value: str) -> str:
    """Return a flag and its value, for a command that a person can paste."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shell_word(value)}"


def change_flag(change: str) -> str:
    """Return the `--change` flag for a command that a person can paste."""
    return flag_with("--change", change)


def near_miss(word: str, choices: Iterable[str], likeness: float) -> str | None:
    """Return the nearest choice, if it is at least that much like `word`."""
    import difflib

    return next(iter(difflib.get_close_matches(word[:100], list(choices), 1, likeness)), None)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
