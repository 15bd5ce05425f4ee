"""The HTML report: one file that needs no network and runs no script."""

from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from forge.core import clock
from forge.core.amounts import format_usd
from forge.core.events import Event
from forge.core.spend import MEASURES
from forge.core.text import printable
from forge.policy.config import Config
from forge.reports.breakdown import Breakdown, Fields
from forge.reports.breakdown_formats import COLUMNS, NOT_GIVEN, columns_of
from forge.reports.charts import daily_chart, ledger_chart, rounded_usd
from forge.reports.histories import Histories

#: The tables that every page has.
TABLES: tuple[Fields, ...] = (
    ("change",),
    ("day",),
    ("model",),
    ("tool",),
    ("session",),
    ("actor",),
)
_CHARTED_CHANGES = 6
_SHOWN_ROWS = 10
_MAX_ROWS = 1000


def render(
    stream: Iterable[Event],
    breakdown: Breakdown,
    config: Config,
    title: str,
    selection: str,
    written: str,
) -> str:
    """Return the HTML report. `breakdown` starts empty, and must cover all `TABLES`."""
    histories, zone = Histories(), config.settings.timezone
    breakdown.add_all(histories.following(stream))
    rows = {fields: breakdown.rows(fields) for fields in breakdown.tables}
    days, changes, total = rows["day",], rows["change",], breakdown.total()
    rows["day",] = days[::-1]

    # The latest to be stopped matter most, and then the dearest.
    stopped = [e["change"] for e in reversed(histories.incidents) if "scope" in e]
    ranked = dict.fromkeys([*stopped[: _CHARTED_CHANGES // 2], *(n or "" for (n,), _ in changes)])
    charted = [name for name in ranked if histories.changes[name].points][:_CHARTED_CHANGES]
    daily_ceilings = {measure: config.table("daily").get(measure.key) for measure in MEASURES}

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        plain=lambda text: printable(str(text)),
        usd=format_usd,
        rounded_usd=rounded_usd,
        columns=columns_of,
        local=lambda stamp: clock.local(stamp, zone),
    )
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        selection=selection,
        written=written,
        zone=zone,
        total=total,
        daily=daily_chart(days, daily_ceilings, histories.days_crossed) if days else None,
        ledgers=[ledger_chart(name, histories.changes[name], zone) for name in charted],
        incidents=[*reversed(histories.incidents)],
        rows=rows,
        change_count=len(changes),
        headers=COLUMNS,
        not_given=NOT_GIVEN,
        shown_rows=_SHOWN_ROWS,
        max_rows=_MAX_ROWS,
    )
