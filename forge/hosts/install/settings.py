"""Reads a host's settings, which are JSON, and for some hosts may have comments."""

import codecs
import json
import re
from pathlib import Path
from typing import Any, Literal

from forge import files
from forge.core.errors import InputError

Settings = dict[str, Any]
#: What a host accepts: plain JSON, comments too, or also a comma before a closing bracket.
Dialect = Literal["plain", "comments", "trailing commas"]

#: The closing quote is optional, so that a line full of open strings is scanned only once.
JSON_STRING = rb'"(?:[^"\\\n]|\\.)*+"?'
_MAX_BYTES = 4 * 1024 * 1024


def read_text(path: Path) -> bytes:
    """Return the text of a settings file. A missing file counts as empty."""
    return (files.read_bytes(path, _MAX_BYTES) or b"").removeprefix(codecs.BOM_UTF8)


def read_settings(path: Path, dialect: Dialect = "plain") -> Settings:
    """Return the content of a settings file. A missing file counts as empty."""
    text = read_text(path)
    if dialect != "plain":
        text = without_comments(text)
    if dialect == "trailing commas":
        text = _blanked(text, rb",(?=\s*+[]}])")
    try:
        settings = json.loads(text.decode().rstrip() or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        kind, step = "valid JSON", "Correct it"
        if dialect == "plain":
            kind, step = "plain JSON", "Correct it or remove its comments, which its host rejects"
        raise InputError(
            f"{path} is not {kind} ({error}), and was left as it is. {step}, then try again"
        ) from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold a JSON object. Correct it, then try again")
    return settings


def managed_only_key(managed: Settings) -> str | None:
    """Return the key by which Claude Code's or Copilot's managed settings shut out other hooks."""
    locked = managed.get("strictPluginOnlyCustomization")
    if locked is True or (isinstance(locked, list) and "hooks" in locked):
        return "strictPluginOnlyCustomization"
    return "allowManagedHooksOnly" if managed.get("allowManagedHooksOnly") else None


def without_comments(text: bytes) -> bytes:
    """Return a text with blanks for its comments, so that everything else keeps its position."""
    return _blanked(text, rb"//[^\n]*|/\*(?s:.*?)\*/")


def _blanked(text: bytes, noise: bytes) -> bytes:
    def blank(found: re.Match[bytes]) -> bytes:
        return re.sub(rb"[^\r\n]", b" ", found[0]) if found[1] else found[0]

    # Strings are matched too, and kept, so that the slashes of an address are no comment.
    # So is a comment that never ends, which would otherwise be searched again and again.
    return re.sub(rb"%s|(%s)|/\*(?s:.*)" % (JSON_STRING, noise), blank, text)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
