"""Checks the amounts that a caller reports, and makes an entry of them."""

from collections.abc import Callable, Mapping

from forge.core.amounts import parse_count, parse_usd
from forge.core.entries import Entry, labels, new_id
from forge.core.errors import InputError
from forge.core.responses import Response, Usage
from forge.core.spend import MEASURES
from forge.policy.layers import Overrides
from forge.policy.values import parse_ceiling

#: Turns `tool_calls` into what the caller calls it: `--tool-calls` on the command line.
Naming = Callable[[str], str]

KINDS = Usage._fields
LABELS = ("actor", "session", "model", "tool", "note")


def parse_overrides(given: Mapping[str, object], name: Naming) -> Overrides:
    """Return the ceilings that a caller gave as flags or arguments."""
    overrides = {}
    for measure in MEASURES:
        value, called = given.get(measure.key), name(measure.key)
        if value is not None:
            overrides[measure.key] = parse_ceiling(measure, value, called), called
    return overrides


def reported_entry(
    given: Mapping[str, object], name: Naming, response: Response | None = None
) -> Entry:
    """Return the entry for the amounts, token kinds and labels in `given`.

    A value of None counts as not given.
    """
    given = {key: value for key, value in given.items() if value is not None}
    if "id" in given and not str(given["id"]).strip():
        raise InputError(f"{name('id')} must not be empty")
    entry_labels = labels(key=given.get("id"), **{label: given.get(label) for label in LABELS})
    tokens, tool_calls = (parse_count(given.get(k, 0), name(k)) for k in ("tokens", "tool_calls"))
    usd_nanos = parse_usd(given["usd"], name("usd")) if "usd" in given else None
    kinds = [kind for kind in KINDS if kind in given]
    sources = [*map(name, kinds[:1]), *map(name, given.keys() & {"tokens"})]
    if len(sources) + bool(response) > 1:
        other = "a response" if response else sources[1]
        raise InputError(f"{sources[0]} and {other} would count tokens twice: give one")
    if kinds:
        if "model" not in entry_labels:
            raise InputError(f"{name(kinds[0])} needs {name('model')}, which sets its price")
        response = Response(entry_labels["model"], _usage(given, name))
    measures = [measure.name for measure in MEASURES]
    if not response and not given.keys() & measures:
        raise InputError(
            f"there is nothing to record: give {', '.join(map(name, measures))}, "
            "or a model and its token kinds"
        )
    usd_nanos = usd_nanos if response else usd_nanos or 0
    return Entry(new_id(), entry_labels, tokens, usd_nanos, tool_calls, response)


def _usage(given: Mapping[str, object], name: Naming) -> Usage:
    usage = Usage(*(parse_count(given.get(kind, 0), name(kind)) for kind in KINDS))
    if "cache_write_tokens" not in given:
        return usage._replace(cache_write_tokens=usage.cache_write_1h_tokens)
    if usage.cache_write_1h_tokens > usage.cache_write_tokens:
        raise InputError(
            f"{name('cache_write_1h_tokens')} is a part of {name('cache_write_tokens')}, "
            "so it cannot be larger"
        )
    return usage
