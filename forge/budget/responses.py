"""Makes entries of the responses that a caller reports, so that what they repeat counts once."""

import hashlib
from collections.abc import Iterator, Mapping

from forge.budget.reported import Naming, reported_entry
from forge.core.entries import Entry, labels, new_id
from forge.core.responses import Response, Usage
from forge.usage.responses import Origin, origin_of, read_response

#: The `host` of spend that an SDK can report many times. As in a log, only its growth counts.
_SDK = "sdk"


def response_entries(source: object, given: Mapping[str, object], name: Naming) -> list[Entry]:
    """Return the entries for what an SDK or a framework returned, with the labels in `given`."""
    model = given.get("model")
    response = read_response(source, str(model) if model else None)
    entry, origin = reported_entry(given, name, response), origin_of(source)
    if entry.usd_nanos is not None:  # The caller has said what this one cost.
        return [entry]
    if origin.total_of and response.reported_usd_nanos:
        return list(_running_totals(entry, response, origin))
    return [growing(entry, origin.id) if origin.is_background and origin.id else entry]


def growing(entry: Entry, key: str) -> Entry:
    """Return an entry that adds only what is not yet counted under `key`, in any change."""
    is_final = "usage_estimated" not in entry.labels
    return entry._replace(labels=entry.labels | labels(host=_SDK, key=key), is_final=is_final)


def _running_totals(entry: Entry, response: Response, origin: Origin) -> Iterator[Entry]:
    """Follow each model's total by itself, so that each is billed for its own growth."""

    def repeatable(part: Entry, *particulars: object) -> Entry:
        digest = hashlib.sha256(ascii((origin.total_of, *particulars)).encode()).hexdigest()
        return part._replace(id=digest[: len(new_id())])

    totals = _each_model(response)
    # These are of the last turn alone.
    turn = Entry("", {k: v for k, v in entry.labels.items() if k != "key"}, 0, 0, entry.tool_calls)
    if not origin.totals_tokens:
        totals = [response._replace(usage=Usage())]
        turn = turn._replace(usd_nanos=None, response=response._replace(reported_usd_nanos=0))
    for total in totals:
        part = entry._replace(response=total, tool_calls=0, identity="total")
        part = growing(part, f"{origin.total_of}:{total.model}")
        yield repeatable(part, total.model, *total.usage, total.reported_usd_nanos)
    if turn.response or turn.tool_calls:
        yield repeatable(turn, *response.usage, response.reported_usd_nanos)


def _each_model(response: Response) -> list[Response]:
    """The response's own model has whatever cost the others do not account for."""
    if not response.passes:
        return [response]
    costs = [cost or 0 for cost in response.pass_usd_nanos]
    costs[0] = max(0, (response.reported_usd_nanos or 0) - sum(costs[1:]))
    return [
        Response(model, usage, reported_usd_nanos=cost)
        for (model, usage), cost in zip(response.passes, costs, strict=True)
    ]
