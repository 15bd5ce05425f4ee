"""Synthetic timelines and agent logs, shaped like real ones."""

import json
import os
from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from forge.core import clock, events
from forge.core.events import Event, Origin
from forge.core.responses import Usage
from forge.core.spend import Spend
from forge.store.local.ledgers import Ledgers
from forge.timeline.writing import emit

ORIGIN = Origin("shop", "laptop", "dev")
CHANGES = 1000
PEOPLE = 20
MODEL = "claude-sonnet-4-5"
# Every scope has a ceiling, so that every total is looked up; none is ever reached.
POLICY = "[budget]\nmax_usd = 1e6\nwarn_at = 0.8\n" + "".join(
    f"[{scope}]\nmax_usd = 1e6\n" for scope in ("session", "daily", "monthly")
)
_SOURCE_FILE = "".join(f'{n:>6}\tprint("line {n} of a file that was read")\n' for n in range(40))


def history(count: int) -> Iterator[Event]:
    """Responses and tool calls in turn, around the clock over the last 30 days.

    Each session is one person's and has 200 events, of which a subagent makes the last 50.
    """
    totals = [Spend()] * CHANGES
    start, step = clock.now() - timedelta(days=30), timedelta(days=30) / count
    ceilings = {
        f"{s}max_usd{n}": v
        for s in ("", "session_", "daily_")
        for n, v in (("", 1e6), ("_nanos", 10**15))
    }
    for number in range(count):
        change, moment = number % CHANGES, clock.stamp(start + step * number)
        details: Event = {"tool": "Bash"}
        spend = Spend(tool_calls=1, records=1)
        if (number + number // CHANGES) % 2:
            spend = Spend(1380, 2_280_000, 0, 1)
            details = {"model": MODEL, "price_source": f"genai-prices 0.4.0: {MODEL}"}
            details |= Usage(100, 50, 1000, 230, 30)._asdict() | {"price_estimated": False}
        totals[change] = totals[change].plus(spend)
        draft = {
            **events.draft(events.RECORD, f"change-{change}"),
            **spend.amount_fields(),
            **events.total_fields(totals[change], 0),
            "spent_at": moment,
            "status": "ok",
            **ceilings,
            "host": "claude",
            "key": os.urandom(14).hex(),
            "session": str(uuid5(NAMESPACE_OID, str(number // 200))),
            "actor": f"dev-{number // 200 % PEOPLE}",
            **({"agent": f"a{number // 200:016x}"} if number % 200 >= 150 else {}),
            **details,
        }
        yield emit([draft], ORIGIN, moment)[0].event


def make_project(folder: Path, count: int) -> Path:
    (folder / ".forge/timeline").mkdir(parents=True)
    (folder / "forge.toml").write_text(POLICY)
    last = {}
    for month, batch in groupby(history(count), lambda event: event["timestamp"][:7]):
        with open(folder / f".forge/timeline/{month}.jsonl", "w") as file:
            for event in batch:
                file.write(json.dumps(event, separators=(",", ":")) + "\n")
                last[event["change"]] = events.totals_of(event)
    for change, spend in last.items():
        Ledgers(folder / ".forge/changes").write(change, spend, sync=False)
    return folder


def claude_turn(session: str, *, with_result: bool = True) -> tuple[str, str]:
    """The rows that one reply with one tool call adds to a transcript, and the call's id."""
    unique = os.urandom(12).hex()
    common = {
        **dict.fromkeys(("parentUuid", "uuid"), f"{unique:0>36}"),
        "isSidechain": False,
        "timestamp": clock.stamp(clock.now())[:23] + "Z",
        "userType": "external",
        "entrypoint": "cli",
        "cwd": "/home/dev/shop",
        "sessionId": session,
        "version": "2.1.358",
        "gitBranch": "main",
    }
    usage = {
        "input_tokens": 100,
        "cache_creation_input_tokens": 230,
        "cache_read_input_tokens": 1000,
        "output_tokens": 50,
        "service_tier": "standard",
        "output_tokens_details": {"thinking_tokens": 0},
        "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
        "cache_creation": {"ephemeral_1h_input_tokens": 30, "ephemeral_5m_input_tokens": 200},
        "inference_geo": "",
        "iterations": [],
        "speed": "standard",
    }
    message = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": MODEL}
    call = {
        "type": "tool_use",
        "id": f"toolu_{unique}",
        "name": "Read",
        "input": {"file_path": "a.py"},
    }
    rows: list[dict[str, Any]] = [
        {
            "type": "assistant",
            "requestId": f"req_{unique}",
            "message": {**message, "content": [block], "stop_reason": "tool_use", "usage": usage},
        }
        for block in ({"type": "text", "text": "Let me read that file."}, call)
    ]
    if with_result:
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": _SOURCE_FILE}
        rows.append(
            {
                "type": "user",
                "message": {"role": "user", "content": [result]},
                "toolUseResult": _SOURCE_FILE,
            }
        )
    text = "".join(json.dumps(row | common, separators=(",", ":")) + "\n" for row in rows)
    return text, f"toolu_{unique}"


def grow_log(path: Path, megabytes: float, *, with_results: bool = True) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        while file.tell() < megabytes * 10**6:
            file.write(claude_turn(path.stem, with_result=with_results)[0])
    return path
