"""Tells whether a ChatGPT subscription covers a Codex session, and how much of it is used.

Codex logs whatever limits its server sends, also under an API key. So the limits count only in a
session that uses OpenAI's own provider with a ChatGPT login.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from forge.core import system
from forge.core.context import Context
from forge.core.plans import PlanWindow, windows_text
from forge.hosts.base import BAD_ROW, Baseline, Cursor, HookCall, Reading
from forge.hosts.logs import LogFiles, Row, State

_LOGIN_SECONDS = 2.0


def take_row(row: Row, state: State) -> None:
    """Remember what a row says of the login, the provider and the plan's windows."""
    payload = row["payload"]
    if row.get("type") == "session_meta":
        has_login = bool(payload.get("creator_account_id"))
        state.setdefault("on_plan", has_login and payload.get("model_provider") == "openai")
    elif payload.get("type") == "thread_settings_applied":
        if payload["thread_settings"].get("model_provider_id", "openai") != "openai":
            state["on_plan"] = False
    elif payload.get("type") == "token_count":
        windows = _windows(payload.get("rate_limits")) if state.get("on_plan") else ""
        state["plan"] = str(row.get("timestamp")), windows


def _windows(limits: Row | None) -> str:
    with suppress(*BAD_ROW, OSError):
        return windows_text(
            PlanWindow.reported(
                timedelta(minutes=each["window_minutes"]),
                each["used_percent"],
                datetime.fromtimestamp(each["resets_at"], UTC),
            )
            for slot in ("primary", "secondary")
            if limits and (each := limits.get(slot))
        )
    return ""


class RolloutsWithPlan(LogFiles):
    """Reads the rollouts, and adds the latest word of any of them on the plan."""

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return what is new. A log names only its first login, so a resumed one is looked up."""
        reading, pays = super().read(call, baseline, cursor, context), cursor.get("pays", False)
        states = [each["state"] for each in reading.cursor["bookmarks"].values()]
        if call.event == "SessionStart" and call.payload.get("source") == "resume":
            pays = any(each.get("on_plan") for each in states) and not _has_chatgpt_login(context)
        _, windows = max((tuple(each.get("plan", ("", ""))) for each in states), default=("", ""))
        return reading._replace(
            plan="" if pays else windows, cursor={**reading.cursor, "pays": pays}
        )


def _has_chatgpt_login(context: Context) -> bool:
    """Ask Codex, so that Forge reads no credential. A key in this variable wins over a login."""
    import subprocess

    with suppress(OSError, subprocess.TimeoutExpired):
        command = [system.to_start("codex", context.env), "login", "status"]
        done = subprocess.run(
            command, input=b"", capture_output=True, env=context.env, timeout=_LOGIN_SECONDS
        )
        return b"using ChatGPT" in done.stderr and "CODEX_API_KEY" not in context.env
    return False
