"""Reads each kind of value that a policy file may hold, as people really write it."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from pathlib import PureWindowsPath

from forge.core.amounts import NANOS_PER_USD, parse_usd
from forge.core.clock import window_length, window_name
from forge.core.errors import InputError
from forge.core.spend import EVERY_MEASURE, TOOL_CALLS, Measure
from forge.core.text import near_miss, printable, shown

UNLIMITED = "unlimited"
_ADDRESS = re.compile(r"https?://[^/\s]\S*|(?!https?:)[a-z][a-z0-9]*://\S*", re.IGNORECASE)
_MODEL_PATTERN = re.compile(r"(?:[\w*?./:@~-]|\[!?[\w-]+\]){1,200}")
_MODEL_ALIASES = ("opus", "sonnet", "haiku")


def parse_ceiling(measure: Measure, value: object, name: str) -> int | None:
    """Return a ceiling that a person wrote, or None for "unlimited"."""
    if isinstance(value, str) and value.strip().lower() == UNLIMITED:
        return None
    try:
        return measure.parse(value, name)
    except InputError as error:
        raise InputError(f'{error}; for no ceiling, write "{UNLIMITED}"') from None


def format_ceiling(key: str, amount: int | None) -> str:
    """Return a ceiling as a person would write it."""
    return UNLIMITED if amount is None else EVERY_MEASURE[key.removeprefix("max_")].format(amount)


def parse_date(value: object, name: str) -> date:
    """Return a date that was given as a TOML date or as text."""
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    try:
        return date.fromisoformat(str(value).strip() if isinstance(value, str) else "")
    except ValueError:
        raise InputError(f"{name} must be a date such as 2027-01-31, not {shown(value)}") from None


def parse_share(value: object, name: str) -> int:
    """Return a share, such as 0.8 or "80%", in billionths."""
    percent = isinstance(value, str) and value.strip().endswith("%")
    try:
        share = parse_usd(str(value).strip()[:-1] + "e-2" if percent else value, name)
    except InputError:
        share = 0
    if not 0 < share <= NANOS_PER_USD:
        raise InputError(f"{name} must be above 0 and at most 1, such as 0.8, not {shown(value)}")
    return share


def parse_text(value: object, name: str) -> str:
    """Return a value that must be text."""
    if type(value) is not str or not value.strip() or "\0" in value:
        raise InputError(f"{name} must be text in quotes, not {shown(value)}")
    return value.strip()


def parse_choice(meanings: Mapping[str, object], value: object, name: str) -> object:
    """Return the meaning of a value that must be one of a few words."""
    word = str(value).strip().lower() if isinstance(value, str | bool) else ""
    if word not in meanings:
        raise InputError(f"{name} must be {' or '.join(meanings)}, not {shown(value)}")
    return meanings[word]


def parse_zone(value: object, name: str) -> tzinfo:
    """Return the time zone with a name, in any letter case."""
    wanted = parse_text(value, name)
    if wanted.upper() == "UTC":
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(wanted)
    except (LookupError, ValueError, OSError):
        known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if wanted.lower() in known:
        return zoneinfo.ZoneInfo(known[wanted.lower()])
    close = near_miss(wanted.lower(), known, 0.8)
    hint = f". Did you mean '{known[close]}'?" if close else ""
    raise InputError(f"{name} must be a zone such as America/New_York, not {shown(value)}{hint}")


def parse_window(name: str) -> str:
    """Return the name of a rolling window in its usual spelling."""
    window = name.strip().lower().replace(" ", "")
    length = window_length(window)
    if length is None or not timedelta(minutes=5) <= length <= timedelta(days=31):
        raise InputError(
            f'[{table_name("rolling", name)}] must name a time from "5m" to "31d", '
            'as in [rolling."15m"], [rolling."5h"] or [rolling."7d"]'
        )
    return window


def parse_plan_window(name: str) -> str:
    """Return the name of a subscription's window in its usual spelling, so that "1w" is "7d"."""
    length = window_length(name.strip().lower())
    if not length:
        raise InputError(
            f"[{table_name('plan', name)}] must name a window by its length, "
            'as in [plan."5h"] or [plan."7d"]'
        )
    return window_name(length)


def parse_model_pattern(name: str) -> str:
    """Return the pattern that names some models. One that can match none would limit nothing."""
    pattern, table = name.strip().lower(), table_name("models", name)
    if pattern in _MODEL_ALIASES:
        raise InputError(f'[{table}] names an alias, and no model. Write [models."*{pattern}*"]')
    if not _MODEL_PATTERN.fullmatch(pattern) or pattern.startswith(".*"):
        raise InputError(
            f"[{table}] must name a model's id, with * for any text and ? for one character, "
            'as in [models."claude-opus-*".daily]'
        )
    return pattern


def parse_actor_pattern(name: str) -> str:
    """Return the pattern that names the actors of an allowance."""
    if not name.strip():
        raise InputError('[actors.""] needs a name or a pattern, as in [actors."*".daily]')
    return name.strip()


def parse_times(value: object, name: str) -> int | None:
    """Return how often the breaker allows something, or None for "unlimited"."""
    times = parse_ceiling(TOOL_CALLS, value, name)
    if times == 0:
        raise InputError(f'{name} must be at least 1. To turn it off, write "{UNLIMITED}"')
    return times


def parse_patterns(value: object, name: str) -> tuple[str, ...]:
    """Return a list of patterns. A single one may stand without brackets."""
    return tuple(parse_text(each, name) for each in (value if isinstance(value, list) else [value]))


def parse_addresses(value: object, name: str) -> tuple[str, ...]:
    """Return a list of addresses. They are secrets, so no message repeats one."""
    addresses = value if isinstance(value, list) else [value]
    for number, address in enumerate(addresses, 1):
        if not (isinstance(address, str) and _ADDRESS.fullmatch(address.strip())):
            raise InputError(
                f"{name} takes addresses in quotes, each beginning with https:// or with a service "
                "such as ntfy://. "
                f"Correct address number {number}"
            )
    return tuple(dict.fromkeys(str(address).strip() for address in addresses))


def parse_folder(value: object, name: str) -> str:
    """Return a folder that lies inside the project."""
    folder = parse_text(value, name)
    # Windows' rules find a way out wherever any system's do.
    path = PureWindowsPath(folder)
    if path.anchor or ".." in path.parts:
        raise InputError(
            f'{name} must be a folder inside the project, such as "policies", not {shown(value)}'
        )
    return folder


def table_name(parent: str, name: str) -> str:
    """Return a table's name as TOML writes it, without the brackets."""
    quoted = printable(json.dumps(name, ensure_ascii=False))
    return f"{parent}.{name if re.fullmatch('[A-Za-z0-9_]+', name) else quoted}"
