"""What a policy file may hold, and how each value is read."""

import json
import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache, partial
from typing import Any, NamedTuple

from forge.core.amounts import NANOS_PER_USD, parse_usd
from forge.core.errors import InputError
from forge.core.measures import MEASURE_BY_KEY, MEASURES, Measure
from forge.core.scopes import SHARED_SCOPES
from forge.core.text import near_miss, nearest, printable, shown

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 32
UNLIMITED = "unlimited"


class Document(NamedTuple):
    """The valid part of a policy file, and what is wrong with the rest."""

    name: str
    values: Mapping[str, Any]
    problems: tuple[str, ...] = ()
    #: False if the file is not even TOML, so that `values` says nothing about it.
    parsed: bool = True


class _Named(NamedTuple):
    """A table of tables whose names the user chooses."""

    each: Mapping[str, Any]
    required: tuple[str, ...] = ()


class _Decimal(str):
    """A TOML float as it was typed, so that money never passes through a float."""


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
    return UNLIMITED if amount is None else MEASURE_BY_KEY[key].format(amount)


def parse_date(value: object, name: str) -> date:
    """Return a date that was given as a TOML date or as text."""
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    try:
        return date.fromisoformat(str(value).strip() if isinstance(value, str) else "")
    except ValueError:
        raise InputError(f"{name} must be a date such as 2027-01-31, not {shown(value)}") from None


def _share(value: object, name: str) -> int:
    """Return a share, such as 0.8 or "80%", in billionths."""
    percent = isinstance(value, str) and value.strip().endswith("%")
    try:
        share = parse_usd(str(value).strip()[:-1] + "e-2" if percent else value, name)
    except InputError:
        share = 0
    if not 0 < share <= NANOS_PER_USD:
        raise InputError(f"{name} must be above 0 and at most 1, such as 0.8, not {shown(value)}")
    return share


def _text(value: object, name: str) -> str:
    if type(value) is not str or not value.strip() or "\0" in value:
        raise InputError(f"{name} must be text in quotes, not {shown(value)}")
    return value.strip()


def _choice(meanings: Mapping[str, object], value: object, name: str) -> object:
    word = str(value).strip().lower() if isinstance(value, str | bool) else ""
    if word not in meanings:
        raise InputError(f"{name} must be {' or '.join(meanings)}, not {shown(value)}")
    return meanings[word]


def _zone(value: object, name: str) -> tzinfo:
    wanted = _text(value, name)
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


_flag = partial(_choice, {"true": True, "false": False})
_CEILINGS = {measure.key: partial(parse_ceiling, measure) for measure in MEASURES}
_BUDGET = {**_CEILINGS, "warn_at": _share}
_RATES = dict.fromkeys(
    ("input", "output", "cache_read", "cache_write", "cache_write_1h"), parse_usd
)
_CHANGE_FILE = {"reason": _text, "expires": parse_date, "budget": _BUDGET}
_PROJECT_FILE = {
    "budget": _BUDGET,
    "changes": _Named(_BUDGET),
    "hard": _CEILINGS,
    **{scope.table: _CEILINGS for scope in SHARED_SCOPES},
    "settings": {
        "timezone": _zone,
        "policy_dir": _text,
        "count_cache_reads": _flag,
        "on_error": partial(_choice, {"block": "block", "allow": "allow"}),
    },
    "prices": _Named(_RATES, required=("input", "output")),
    "store": {"project": _text, "required": _flag},
}


@lru_cache(maxsize=64)
def parse_document(content: bytes, name: str, *, per_change: bool) -> Document:
    """Check a policy file's content, and return its valid part and its problems."""
    try:
        text = content.decode("utf-8-sig")
        # tomllib takes quadratic time over a very long dotted key.
        if re.search(rf"(?m)^[ \t\[]*(?:[\w\"' -]+\.){{{MAX_NESTING}}}", text):
            raise RecursionError
        raw = tomllib.loads(text, parse_float=_Decimal)
    except UnicodeDecodeError:
        reason = "is not UTF-8 text. Save it as UTF-8"
    except RecursionError:
        reason = f"is nested more than {MAX_NESTING} levels deep. Remove the nested value"
    except ValueError as error:
        reason = f'is not valid TOML: {error}. Correct that line; text such as "200M" needs quotes'
    else:
        problems: list[str] = []
        values = _table(raw, _CHANGE_FILE if per_change else _PROJECT_FILE, "", problems)
        return Document(name, values, tuple(f"{name}: {problem}" for problem in problems))
    return Document(name, {}, (f"{name} {reason}",), parsed=False)


def table_name(parent: str, name: str) -> str:
    """Return a table's name as TOML writes it, without the brackets."""
    quoted = printable(json.dumps(name, ensure_ascii=False))
    return f"{parent}.{name if re.fullmatch('[A-Za-z0-9_]+', name) else quoted}"


def _table(
    raw: Mapping[str, object], schema: Mapping[str, Any], table: str, problems: list[str]
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    place = f" under [{table}]" if table else ""
    for typed, value in raw.items():
        key = typed.strip().lower()
        try:
            if key not in schema:
                raise InputError(_unknown(typed, value, schema, table))
            if key in values:
                raise InputError(f"{key}{place} is given twice in different letter case. Keep one")
            rule = schema[key]
            if callable(rule):
                values[key] = rule(value, key + place)
            elif not isinstance(value, dict):
                raise InputError(f"{key} must be a table, written [{key}], not {shown(value)}")
            elif isinstance(rule, _Named):
                values[key] = _named_tables(value, rule, key, problems)
            else:
                values[key] = _table(value, rule, key, problems)
        except InputError as error:
            problems.append(str(error))
    return values


def _named_tables(
    raw: Mapping[str, object], rule: _Named, parent: str, problems: list[str]
) -> dict[str, Any]:
    tables = {}
    for name, value in raw.items():
        if not isinstance(value, dict):
            problems.append(f'{shown(name)} under [{parent}] belongs under [{parent}."NAME"]')
            continue
        table, problems_before = table_name(parent, name), len(problems)
        values = _table(value, rule.each, table, problems)
        missing = [key for key in rule.required if key not in values]
        if not missing:
            tables[name] = values
        elif len(problems) == problems_before:
            problems.append(f"[{table}] also needs {' and '.join(missing)}")
    return tables


def _unknown(typed: str, value: object, schema: Mapping[str, Any], table: str) -> str:
    key, is_table = typed.lower(), isinstance(value, dict)
    message = f"unknown {'table' if is_table else 'key'} {shown(typed)}"
    message += f" under [{table}]" if table else ""
    if is_table and key == "budget" and table.startswith("changes."):
        return f"{message}. Put its keys directly under [{table}]"
    if is_table and "." in table:
        return f'{message}. Put a name that holds a dot in quotes, as in [prices."gpt-5.5"]'
    if key in _BUDGET and (not table or schema is _CEILINGS):
        return f"{message}. Put it under [budget]"
    if schema is _CHANGE_FILE and key in _PROJECT_FILE:
        return f"{message}. It belongs in forge.toml; a change's file takes only [budget]"
    if table and key in ("reason", "expires"):
        return f"{message}. It belongs at the top of a change's file, above [budget]"
    return f"{message}. Did you mean '{nearest(key, schema)}'?"
