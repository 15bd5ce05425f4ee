"""The status as JSON."""

from collections.abc import Sequence
from typing import Any

from forge.core.scopes import PERIOD_SCOPES
from forge.core.spend import EVERY_MEASURE, USD
from forge.reports.status import Status, StatusRow


def as_json(statuses: Sequence[Status]) -> dict[str, Any]:
    """Return the first budget's status as one JSON object. Each other goes under its kind."""
    status = statuses[0]

    def described(row: StatusRow) -> dict[str, Any]:
        covered = USD.json_fields("plan_usd", row.tally.plan_usd_nanos)
        return {
            **row.tally.spend.as_json(),
            **({} if row.scope.name == "change" else covered),
            "status": row.status,
            "ceilings": [each.as_json() for each in row.standings],
            "exceeded": [each.as_json() for each in row.standings if each.status == "exceeded"],
            "per_hour": row.per_hour.spend.as_json(),
            "seconds_left": row.seconds_left(status.now),
        }

    def listed(scopes: str, named_by: str) -> list[dict[str, Any]]:
        return [{named_by: row.name, **_period(row), **described(row)} for row in status.of(scopes)]

    periods = status.of(*(scope.name for scope in PERIOD_SCOPES))
    return {
        "changes": listed("change", "change"),
        "sessions": listed("session", "session"),
        **{row.scope.name: {"period": row.name, **described(row)} for row in periods},
        "rolling": listed("rolling", "window"),
        "actors": listed("actors", "actor"),
        "models": listed("models", "model"),
        "subagents": listed("subagent", "agent"),
        "subagent_counts": listed("subagents", "session"),
        "plans": [{"plan": row.name, **row.standings[0].as_json()} for row in status.of("plan")],
        "grants": [
            {
                "id": grant.id,
                "granted_at": grant.granted_at,
                "scope": row.scope.name,
                "name": row.name,
                "measure": grant.measure,
                **EVERY_MEASURE[grant.measure].json_fields("raised_by", grant.raised_by),
            }
            for row in status.rows
            for grant in row.tally.grants
        ],
        **({"paused_until": status.paused_until} if status.paused_until else {}),
        **{other.budget: as_json([other]) for other in statuses[1:]},
    }


def _period(row: StatusRow) -> dict[str, str]:
    period = row.tally.bucket.period
    return {"scope": row.scope.table, "period": period.name} if period and row.scope.parent else {}
