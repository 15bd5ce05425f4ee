"""Works out how much an entry adds, given what its key has already counted."""

from collections.abc import Callable
from typing import NamedTuple

from forge.core.amounts import MAX_AMOUNT
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.responses import REPORTED_SOURCE, Price, Response, Usage, total_usage
from forge.core.spend import Counted, Spend, updated_usage
from forge.core.text import shown

#: Gives the usage and the price of each model in a response, the response's own model first.
PriceFunction = Callable[[Response, str], list[tuple[str, Usage, Price]]]

_NO_USAGE = Usage()


class Addition(NamedTuple):
    """The spend of one record, and the event fields that explain it."""

    counted: Counted
    details: Event


def additions(
    entry: Entry, earlier: Counted | None, spent_at: str, price: PriceFunction, *, cache_reads: bool
) -> list[Addition]:
    """Return one addition for each model that took part, or none if the entry adds nothing.

    `cache_reads` says whether tokens that were read from the cache count as tokens.
    """
    response = entry.response
    if response is None:
        spend = Spend(entry.tokens, entry.usd_nanos or 0, entry.tool_calls, 1)
        return [] if earlier else [Addition(Counted(spend, _NO_USAGE), {})]
    if earlier:
        whole = updated_usage(earlier.usage, response.usage, final=entry.is_final)
        reprices = entry.is_final and response.reported_usd_nanos is not None
        if whole == earlier.usage and not (reprices and whole == response.usage):
            return []
        if whole != response.usage:
            response = response._replace(usage=whole, passes=(), pass_usd_nanos=())
    if entry.usd_nanos is None:
        parts = price(response, spent_at)
    else:
        parts = [(response.model, response.usage, Price(entry.usd_nanos, "reported"))]
    if max(response.usage.tokens(), sum(cost.usd_nanos for _, _, cost in parts)) > MAX_AMOUNT:
        raise InputError(
            f"this usage of {shown(response.model)} comes to more than {MAX_AMOUNT} tokens "
            "or a million dollars. Check the token counts"
        )
    if earlier:
        parts = _less_earlier(parts, earlier)
    found, tool_calls = [], entry.tool_calls
    for model, usage, cost in parts:
        if not earlier or any(usage) or cost.usd_nanos:
            spend = Spend(usage.tokens(cache_reads), cost.usd_nanos, tool_calls, 1)
            details: Event = {"model": model, "price_source": cost.source}
            details.update(zip(Usage._fields, usage, strict=True), price_estimated=cost.estimated)
            found.append(Addition(Counted(spend, usage), details))
        tool_calls = 0  # They go with the response's own model.
    return found


def _less_earlier(
    parts: list[tuple[str, Usage, Price]], earlier: Counted
) -> list[tuple[str, Usage, Price]]:
    """Take what is already counted off the response's own model."""
    (model, usage, cost), *others = parts
    if others and min(usage.minus(earlier.usage)) < 0:  # The other models were counted too.
        usage = total_usage(each for _, each, _ in parts)
        cost, others = cost._replace(usd_nanos=sum(each.usd_nanos for _, _, each in parts)), []
    usage, usd_nanos = usage.minus(earlier.usage), cost.usd_nanos - earlier.spend.usd_nanos
    # Only a correction of the usage itself gives money back. A lower price list does not.
    is_correction = min(usage) < 0 or cost.source == REPORTED_SOURCE
    if not is_correction:
        usd_nanos = max(0, usd_nanos) if any(usage) else 0
    return [(model, usage, cost._replace(usd_nanos=usd_nanos)), *others]
