"""Divides a response, and a cost that was reported for all of it, among its passes."""

from itertools import zip_longest
from typing import NamedTuple

from forge.core.responses import Response, Usage


class Pass(NamedTuple):
    """Describes one run of one model within a response, such as an advisor's."""

    model: str
    usage: Usage
    media: tuple[tuple[str, int], ...] = ()
    #: What it is known to have cost. It is 0 for a pass that is not billed.
    usd_nanos: int | None = None


def passes_of(response: Response) -> list[Pass]:
    """Return passes that add up to the response's usage, with those of its own model first.

    Merging log rows can change `usage` and leave `passes` alone. The response's own model then
    takes up the difference.
    """
    listed = [
        Pass(model, usage, usd_nanos=cost)
        for (model, usage), cost in zip_longest(response.passes, response.pass_usd_nanos)
    ]
    own: list[Pass] = []
    others: list[Pass] = []
    left = response.usage
    for each in sorted(listed, key=lambda each: each.model == response.model):
        fitted = each._replace(usage=each.usage.at_most(left))
        left = left.minus(fitted.usage)
        (own if each.model == response.model else others).append(fitted)
    if any(left) or not own:
        own.append(Pass(response.model, left))
    return [own[0]._replace(media=response.media), *own[1:], *others]


def split_cost(total: int, weights: list[int]) -> list[int]:
    """Return shares in proportion to `weights`. The heaviest takes what rounding leaves over."""
    shares = [total * weight // (sum(weights) or 1) for weight in weights]
    shares[weights.index(max(weights))] += total - sum(shares)
    return shares
