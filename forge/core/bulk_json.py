"""Reads JSON with msgspec. Importing it takes 12 ms, which only bulk work wins back."""

from typing import Any

import msgspec

from forge.core import text

_decode = msgspec.json.Decoder().decode


def parse_json(line: bytes) -> Any:
    """Return what `text.parse_json` does. That also takes a line that is not strictly valid."""
    try:
        return _decode(line)
    except ValueError:
        return text.parse_json(line)
