"""Says which tables and keys each kind of policy file may hold, and checks a file against that."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from forge.core.amounts import parse_usd
from forge.core.errors import InputError
from forge.core.names import MAX_POLICY_BYTES
from forge.core.scopes import PERIOD_SCOPES, PLAN, SHARED_SCOPES
from forge.core.spend import MEASURES, Measure
from forge.core.text import near_miss, shown
from forge.policy.values import (
    parse_actor_pattern,
    parse_addresses,
    parse_ceiling,
    parse_choice,
    parse_date,
    parse_folder,
    parse_model_pattern,
    parse_patterns,
    parse_plan_window,
    parse_share,
    parse_text,
    parse_times,
    parse_window,
    parse_zone,
    table_name,
)

MAX_NESTING = 32

FileKind = Literal["project", "change", "organisation", "personal"]


class Document(NamedTuple):
    """The valid part of a policy file, and what is wrong with the rest."""

    name: str
    values: Mapping[str, Any]
    problems: tuple[str, ...] = ()
    #: False if the file is not even TOML, so that `values` says nothing about it.
    parsed: bool = True
    #: The file as it was read. It is empty if the file is empty, missing or unreadable.
    content: bytes = b""


class _Named(NamedTuple):
    """A table of tables whose names the user chooses."""

    each: Mapping[str, Any]
    required: tuple[str, ...] = ()
    #: Checks a name, and returns it in its usual spelling.
    spelling: Callable[[str], str] = str
    #: The keys that it may hold itself, beside those tables.
    own: Mapping[str, Any] = {}


class _Decimal(str):
    """A TOML float as it was typed, so that money never passes through a float."""


def _ceilings(measures: Iterable[Measure]) -> dict[str, Any]:
    return {measure.key: partial(parse_ceiling, measure) for measure in measures}


def _keys_under(table: str) -> dict[str, Any]:
    return _ceilings(m for scope in SHARED_SCOPES if scope.table == table for m in scope.measures)


_flag = partial(parse_choice, {"true": True, "false": False})
_CEILINGS = _ceilings(MEASURES)
_PERIODS = {scope.table: _CEILINGS for scope in PERIOD_SCOPES}
_PERCENT = _ceilings(PLAN.measures)
_BUDGET = {**_CEILINGS, "warn_at": parse_share}
_RATES = dict.fromkeys(
    ("input", "output", "cache_read", "cache_write", "cache_write_1h"), parse_usd
)
_CHANGE_FILE = {"reason": parse_text, "expires": parse_date, "budget": _BUDGET}
_SETTINGS = {
    "timezone": parse_zone,
    "policy_dir": parse_folder,
    "count_cache_reads": _flag,
    "on_error": partial(parse_choice, {"block": "block", "allow": "allow"}),
    "actor": partial(parse_choice, {"os": "os", "git": "git"}),
}
_PROJECT_FILE = {
    "budget": _BUDGET,
    "changes": _Named(_BUDGET),
    "hard": _CEILINGS,
    **{scope.table: _keys_under(scope.table) for scope in SHARED_SCOPES},
    "rolling": _Named(_CEILINGS, spelling=parse_window),
    "actors": _Named(_PERIODS, spelling=parse_actor_pattern),
    "models": _Named(_PERIODS, spelling=parse_model_pattern),
    "plan": _Named(_PERCENT, spelling=parse_plan_window, own=_PERCENT),
    "breaker": {"max_repeats": parse_times, "max_failures": parse_times, "ignore": parse_patterns},
    "settings": _SETTINGS,
    "prices": _Named(_RATES, required=("input", "output")),
    "store": {"project": parse_text, "required": _flag},
}
_FOR_PROJECTS_ONLY = ("changes", "hard", "actors", "store")
_PERSONAL_FILE = {key: rule for key, rule in _PROJECT_FILE.items() if key not in _FOR_PROJECTS_ONLY}
_PERSONAL_FILE["budget"] = {"warn_at": parse_share}
_PERSONAL_FILE["alerts"] = {"to": parse_addresses}
_NOT_FOR_ORGANISATIONS = ("subagent", "breaker")
_ORGANISATION_FILE = {
    k: rule for k, rule in _PERSONAL_FILE.items() if k not in _NOT_FOR_ORGANISATIONS
}
_ORGANISATION_FILE["actors"] = _PROJECT_FILE["actors"]
_ORGANISATION_FILE["budget"] = {"warn_at": parse_share}
_ORGANISATION_FILE["settings"] = {
    key: rule for key, rule in _SETTINGS.items() if key != "policy_dir"
}
_SCHEMAS: dict[FileKind, Mapping[str, Any]] = {
    "project": _PROJECT_FILE,
    "change": _CHANGE_FILE,
    "organisation": _ORGANISATION_FILE,
    "personal": _PERSONAL_FILE,
}


@lru_cache(maxsize=64)
def parse_document(content: bytes, name: str, kind: FileKind) -> Document:
    """Check a policy file's content, and return its valid part and its problems."""
    if len(content) > MAX_POLICY_BYTES:
        problem = f"{name} is larger than the limit of {MAX_POLICY_BYTES // 1024} KB. Shorten it"
        return Document(name, {}, (problem,), parsed=False)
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
        complaint = _without_addresses(str(error))
        reason = f"is not valid TOML: {complaint}. {_correction(text, complaint)}"
    else:
        problems: list[str] = []
        values = _table(raw, _SCHEMAS[kind], "", problems)
        named = tuple(f"{name}: {_without_addresses(problem)}" for problem in problems)
        return Document(name, values, named, content=content)
    if b"\n<<<<<<< " in b"\n" + content:
        reason = "has the markers of a merge conflict. Resolve the conflict"
    # The file cannot be used, but it may still say what should happen in that case.
    answers = set(re.findall(rb"(?mi)^[ \t]*on_error[ \t]*=[ \t]*[\"'](\w+)", content.lower()))
    values = {"settings": {"on_error": "allow"}} if answers == {b"allow"} else {}
    return Document(name, values, (f"{name} {reason}",), parsed=False, content=content)


def _correction(text: str, complaint: str) -> str:
    """Show the line that the parser objects to, since its fault may be an invisible character."""
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1 if place else -1].removesuffix("\r")
    excerpt = _without_addresses(line[:80])
    return f'Correct that line, which reads {excerpt!a}. Text such as "200M" needs quotes'


def _without_addresses(text: str) -> str:
    """Blank out web addresses, because whoever knows one can post to it."""
    return re.sub(r"(?<=://)[^\s.,]\S*", "...", text)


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
                values[key] = _table(value, rule, f"{table}.{key}" if table else key, problems)
        except InputError as error:
            problems.append(str(error))
    return values


def _named_tables(
    raw: Mapping[str, object], rule: _Named, parent: str, problems: list[str]
) -> dict[str, Any]:
    own = {key: value for key, value in raw.items() if rule.own and not isinstance(value, dict)}
    tables = _table(own, rule.own, parent, problems)
    for name, value in raw.items():
        if name in own:
            continue
        if not isinstance(value, dict):
            problems.append(f'{shown(name)} under [{parent}] belongs under [{parent}."NAME"]')
            continue
        try:
            usual = rule.spelling(name)
        except InputError as error:
            problems.append(str(error))
            continue
        table, problems_before = table_name(parent, name), len(problems)
        if usual in tables:
            problems.append(f"[{table}] is given twice in different spellings. Keep one")
        values = _table(value, rule.each, table, problems)
        missing = [key for key in rule.required if key not in values]
        if not missing:
            tables[usual] = values
        elif len(problems) == problems_before:
            problems.append(f"[{table}] also needs {' and '.join(missing)}")
    return tables


def _unknown(typed: str, value: object, schema: Mapping[str, Any], table: str) -> str:
    key, is_table = typed.lower(), isinstance(value, dict)
    message = f"unknown {'table' if is_table else 'key'} {shown(typed)}"
    message += f" under [{table}]" if table else ""
    if is_table and key == "budget" and table.startswith("changes."):
        return f"{message}. Put its keys directly under [{table}]"
    if key == "alerts" and not table:
        return (
            f"{message}. An address is a secret, so a repository holds none. Put [alerts] in "
            "your personal policy or the organisation's, "
            "or set FORGE_WEBHOOK_URL for this project's alerts"
        )
    if schema is _PERIODS:
        return (
            f"{message}. Ceilings go under [{table}.daily], [{table}.weekly] or [{table}.monthly], "
            "and a name that holds a dot needs quotes"
        )
    if (schema is _PERSONAL_FILE and key in _PROJECT_FILE) or schema is _PERSONAL_FILE["budget"]:
        return (
            f"{message}. A personal policy has no ceilings for single changes, and no team "
            "settings. Use [session], [daily], [monthly] or [rolling], or a project's forge.toml"
        )
    if schema is _ORGANISATION_FILE["budget"] or (
        schema is _ORGANISATION_FILE and key in _PROJECT_FILE
    ):
        return f"{message}. That belongs in a project's forge.toml, and not in the organisation's"
    if schema is _PERCENT:
        return f"{message}. A plan's only ceiling is max_percent"
    if is_table and "." in table:
        return f'{message}. Put a name that holds a dot in quotes, as in [prices."gpt-5.5"]'
    if key in _BUDGET and (not table or "max_usd" in schema):
        is_shared = "alerts" in schema and key in _CEILINGS
        return f"{message}. Put it under [{'daily' if is_shared else 'budget'}]"
    if schema is _CHANGE_FILE and key in _PROJECT_FILE:
        return f"{message}. It belongs in forge.toml; a change's file takes only [budget]"
    if table and key in ("reason", "expires"):
        return f"{message}. It belongs at the top of a change's file, above [budget]"
    close = near_miss(key, schema, 0.6)
    if close:
        return f"{message}. Did you mean '{close}'?"
    return f"{message}. The valid ones there are {', '.join(schema)}"
