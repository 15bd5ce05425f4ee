"""Parses and formats every amount. Money is integer nano-dollars and never a float."""

import re

from forge.core.errors import InputError
from forge.core.text import shown

NANOS_PER_USD = 10**9
MAX_AMOUNT = 10**15
MAX_TOTAL = 2**63 - 1

_CENT = NANOS_PER_USD // 100
_MAX_DIGITS = 400
_SUFFIX_EXPONENTS = {"": 0, "k": 3, "m": 6, "b": 9}
_NUMBER = re.compile(
    r"\+?(?=\.?\d)(\d+(?:_\d+)*)?(?:\.(\d+(?:_\d+)*)?)?(?:e([+-]?\d{1,3}))? ?([kmb]?)", re.ASCII
)


def parse_usd(value: object, name: str, most: int = MAX_AMOUNT) -> int:
    """Return dollars as nano-dollars. Finer input rounds up. `name` is used in errors."""
    nanos, _ = _scaled(_text(value).removeprefix("$"), 9, value, name, "25 or 0.42")
    if nanos > most:
        raise InputError(f"{name} must be at most {format_usd(most)}, not {shown(value)}")
    return nanos


def parse_count(value: object, name: str, most: int = MAX_AMOUNT) -> int:
    """Return a whole number that a person wrote, such as 1200 or "500k"."""
    if type(value) is int and 0 <= value <= most:
        return value
    text = _text(value)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise InputError(f"{name} is ambiguous as {shown(value)}: write it without the dot")
    count, exact = _scaled(text, 0, value, name, "1200, 500k or 200M")
    if not exact:
        raise InputError(f"{name} must be a whole number, not {shown(value)}")
    if count > most:
        raise InputError(f"{name} must be at most {most}, not {shown(value)}")
    return count


def parse_percent(value: object, name: str) -> int:
    """Return a whole percentage that a person wrote, such as 80 or "80%"."""
    found = re.fullmatch(r"\+?([0-9]{1,3})(\.0*)? ?%?", _text(value))
    if not found or int(found[1]) > 100:
        raise InputError(
            f"{name} must be a whole percent from 0 to 100, such as 80, not {shown(value)}"
        )
    return int(found[1])


def format_usd(nanos: int) -> str:
    """Return dollars with two decimals, and more where the value has more."""
    whole, fraction = divmod(abs(nanos), NANOS_PER_USD)
    return f"{'-' if nanos < 0 else ''}{whole}.{f'{fraction:09}'.rstrip('0'):0<2}"


def dollars(nanos: int) -> str:
    """Return dollars to the cent, for a person to read, such as "$1,204.50" or "<$0.01"."""
    cents = (abs(nanos) + _CENT // 2) // _CENT
    if 0 < nanos < _CENT:
        return "<$0.01"
    return f"{'-' if nanos < 0 and cents else ''}${cents // 100:,}.{cents % 100:02}"


def short_count(count: int) -> str:
    """Return a count for a person to read, such as "950", "12.3k" or "2.5B"."""
    if abs(count) < 10_000:
        return f"{count:,}"
    thousands = min(4, (len(str(abs(count))) - 1) // 3)
    tenths = abs(count) * 10 // 1000**thousands
    figure = f"{tenths // 10}.{tenths % 10}".removesuffix(".0")
    return f"{'-' if count < 0 else ''}{figure}{'kMBT'[thousands - 1]}"


def usd_number(nanos: int) -> float:
    """Return dollars as a JSON number for people to read. Nothing is computed from it."""
    return nanos / NANOS_PER_USD


def _text(value: object) -> str:
    if isinstance(value, list | dict) or (isinstance(value, int) and value.bit_length() > 256):
        return ""
    return str(value).strip().lower()


def _scaled(text: str, places: int, value: object, name: str, example: str) -> tuple[int, bool]:
    """Return `text` times 10**places, rounded up, and whether that was exact."""
    number = _NUMBER.fullmatch(text) if len(text) <= _MAX_DIGITS else None
    if not number:
        hint = " (write it without commas)" if "," in text else ""
        raise InputError(
            f"{name} must be a number of zero or more, such as {example}, not {shown(value)}{hint}"
        )
    whole, fraction, exponent, suffix = (part.replace("_", "") for part in number.groups(""))
    digits = int(whole + fraction)
    shift = places + int(exponent or 0) + _SUFFIX_EXPONENTS[suffix] - len(fraction)
    if shift >= 0:
        return digits * 10**shift, True
    scaled, remainder = divmod(digits, 10**-shift)
    return scaled + bool(remainder), not remainder
