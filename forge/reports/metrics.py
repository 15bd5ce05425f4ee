"""The status in Prometheus's text format."""

from collections.abc import Iterator, Sequence

from forge.core.amounts import MEASURES, format_measure
from forge.core.text import printable
from forge.reports.status import Line, Status


def as_prometheus(status: Status) -> str:
    lines = [*status.changes, *status.sessions, *status.periods]
    labels = [*map(_labels, lines)]

    def gauge(name: str, meaning: str, unit: str, amounts: Sequence[int | None]) -> Iterator[str]:
        yield f"# HELP forge_budget_{name} {meaning}\n# TYPE forge_budget_{name} gauge"
        for label, amount in zip(labels, amounts, strict=True):
            if amount is not None:
                yield f"forge_budget_{name}{{{label}}} {format_measure(unit, amount)}"

    metrics: list[str] = []
    for column, unit in enumerate(MEASURES):
        spent, hourly = [x.spend[column] for x in lines], [x.per_hour[column] for x in lines]
        metrics += gauge(f"spent_{unit}", "Spent so far.", unit, spent)
        metrics += gauge(f"ceiling_{unit}", "The ceiling.", unit, [x.ceiling(unit) for x in lines])
        metrics += gauge(f"hourly_{unit}", "The recent rate of spending.", unit, hourly)
    crossed = [int(line.status == "exceeded") for line in lines]
    return "\n".join([*metrics, *gauge("exceeded", "1 if a ceiling is crossed.", "", crossed)])


def _labels(line: Line) -> str:
    if line.period:
        return f'scope="{line.scope}"'
    escaped = line.name.replace("\\", "\\\\").replace('"', '\\"')
    # The format has an escape for newlines only, so other control characters are spelled out.
    parts = (
        "".join(c if printable(c) == c else "\\" + printable(c) for c in part)
        for part in escaped.split("\n")
    )
    return 'scope="{0}",{0}="{1}"'.format(line.scope, "\\n".join(parts))
