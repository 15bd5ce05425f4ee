"""The status in Prometheus's text format."""

from collections.abc import Iterator, Sequence

from forge.core.spend import EVERY_MEASURE, MEASURES
from forge.core.text import printable
from forge.reports.status import Status, StatusRow


def as_prometheus(statuses: Sequence[Status]) -> str:
    """Return the status as gauges in Prometheus's text format."""
    rows = [(row, status) for status in statuses for row in status.rows]
    lines, labels = [row for row, _ in rows], [_labels(*each) for each in rows]

    def gauge(name: str, meaning: str, values: Sequence[str | None]) -> Iterator[str]:
        yield f"# HELP forge_budget_{name} {meaning}\n# TYPE forge_budget_{name} gauge"
        for label, value in zip(labels, values, strict=True):
            if value is not None:
                yield f"forge_budget_{name}{{{label}}} {value}"

    metrics: list[str] = []
    for measure in EVERY_MEASURE.values():
        own = [x if measure in x.scope.measures else None for x in lines]
        for name, meaning, amounts in (
            ("spent", "Spent so far.", [x and x.spent(measure) for x in own]),
            ("ceiling", "The ceiling.", [x and x.ceiling(measure) for x in own]),
            ("granted", "What grants add to the ceiling.", [x and x.granted(measure) for x in own]),
            ("hourly", "The recent rate of spending.", [x and x.hourly(measure) for x in own]),
        ):
            values = [None if amount is None else measure.format(amount) for amount in amounts]
            if measure in MEASURES or any(values):
                metrics += gauge(f"{name}_{measure.name}", meaning, values)
    crossed = ["1" if line.status == "exceeded" else "0" for line in lines]
    return "\n".join([*metrics, *gauge("exceeded", "1 if a ceiling is crossed.", crossed)])


def _labels(line: StatusRow, status: Status) -> str:
    scope = line.scope
    labels = {"scope": scope.name, "window": scope.window}
    labels |= {"project": status.project} if status.project else {"budget": status.budget}
    labels[scope.owner_field or scope.only] = line.tally.bucket.owner
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items() if value)


def _escaped(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    # The format has an escape for newlines only, so other control characters are spelled out.
    parts = (
        "".join(c if printable(c) == c else "\\" + printable(c) for c in part)
        for part in escaped.split("\n")
    )
    return "\\n".join(parts)
