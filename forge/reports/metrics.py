"""The status in Prometheus's text format."""

from collections.abc import Iterator, Sequence

from forge.core.spend import MEASURES
from forge.core.text import printable
from forge.reports.status import Status, StatusRow


def as_prometheus(statuses: Sequence[Status]) -> str:
    """Return the status as gauges in Prometheus's text format."""
    lines = [line for status in statuses for line in status.lines()]
    labels = [_labels(line, status) for status in statuses for line in status.lines()]

    def gauge(name: str, meaning: str, values: Sequence[str | None]) -> Iterator[str]:
        yield f"# HELP forge_budget_{name} {meaning}\n# TYPE forge_budget_{name} gauge"
        for label, value in zip(labels, values, strict=True):
            if value is not None:
                yield f"forge_budget_{name}{{{label}}} {value}"

    metrics: list[str] = []
    for measure in MEASURES:
        for name, meaning, amounts in (
            ("spent", "Spent so far.", [measure.of(line.spend) for line in lines]),
            ("ceiling", "The ceiling.", [line.ceiling(measure) for line in lines]),
            (
                "granted",
                "The part of the ceiling that grants add.",
                [x.granted(measure) for x in lines],
            ),
            ("hourly", "The recent rate of spending.", [measure.of(x.per_hour) for x in lines]),
        ):
            values = [None if amount is None else measure.format(amount) for amount in amounts]
            metrics += gauge(f"{name}_{measure.name}", meaning, values)
    crossed = ["1" if line.status == "exceeded" else "0" for line in lines]
    return "\n".join([*metrics, *gauge("exceeded", "1 if a ceiling is crossed.", crossed)])


def _labels(line: StatusRow, status: Status) -> str:
    scope = line.bucket.scope
    labels = {"scope": scope.name, "window": scope.window, "budget": "personal" * status.personal}
    if scope.owner_field:
        labels[scope.owner_field] = line.bucket.owner
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items() if value)


def _escaped(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    # The format has an escape for newlines only, so other control characters are spelled out.
    parts = (
        "".join(c if printable(c) == c else "\\" + printable(c) for c in part)
        for part in escaped.split("\n")
    )
    return "\\n".join(parts)
