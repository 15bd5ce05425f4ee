"""Plays an agent host: writes its log, and calls Forge's hook as it would."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from forge.core import clock
from tests.support import forge

#: With these, a thousand input tokens cost a dollar.
DOLLAR_PRICES = "".join(
    f'[prices."{model}"]\ninput = 1000\noutput = 0\ncache_write = 1\n'
    for model in ("claude-sonnet-4-5", "claude-opus-4-5")
)


def claude_row(message_id, tokens=0, tool_ids=(), model="claude-sonnet-4-5", row=(), **usage):
    content = [{"type": "tool_use", "id": tool_id, "name": "Bash"} for tool_id in tool_ids]
    message = {"id": message_id, "model": model, "content": content}
    message["usage"] = {"input_tokens": tokens, "output_tokens": 0, **usage}
    timestamp = clock.stamp(clock.now())
    return {"type": "assistant", "timestamp": timestamp, "message": message, **dict(row)}


def codex_totals(total, last=None):
    info = {"total_token_usage": {"input_tokens": total}}
    info["last_token_usage"] = {"input_tokens": last or total}
    return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def append_rows(path, *rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.writelines((row if isinstance(row, str) else json.dumps(row) + "\n") for row in rows)
    return Path(path)


def is_refused(reply):
    decision = reply.get("hookSpecificOutput", {}).get("permissionDecision")
    return "deny" in (decision, reply.get("decision"))


def store_rows(path, *rows):
    """Put rows in a host's database. Each names its `table`, which is made if it is missing."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        for row in map(dict, rows):
            table, columns = row.pop("table"), ", ".join(row)
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns}, UNIQUE (id))")
            marks = ", ".join("?" * len(row))
            database.execute(f"REPLACE INTO {table} ({columns}) VALUES ({marks})", [*row.values()])
    return Path(path)


def run_hook(host, payload):
    """Run a hook in this process. The fixture `hooks_either_way` sends it to a worker instead."""
    return forge(f"hooks run {host}", stdin=payload.encode())


class Session:
    host = prompt_event = tool_event = None

    def __init__(self, *, start=True):
        self.id, self.cwd = os.urandom(8).hex(), os.getcwd()
        self.path = Path.home() / "logs" / f"{self.id}.jsonl"
        if start:
            self.hook(self.prompt_event)

    def log(self, *rows):
        append_rows(self.path, *rows)

    def payload(self, event, **fields):
        common = {"session_id": self.id, "transcript_path": str(self.path), "cwd": self.cwd}
        return json.dumps({**common, "hook_event_name": event, **fields})

    def hook(self, event, **fields):
        result = run_hook(self.host, self.payload(event, **fields))
        assert result.code == 0
        return result.json

    def tool(self, command="ls", **fields):
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        if self.host != "gemini":
            call["tool_use_id"] = os.urandom(4).hex()
        return self.hook(self.tool_event, **call | fields)


class ClaudeSession(Session):
    host, prompt_event, tool_event = "claude", "UserPromptSubmit", "PreToolUse"

    def log_subagent(self, *rows, agent="a1"):
        append_rows(self.path.with_suffix("") / f"subagents/agent-{agent}.jsonl", *rows)

    def respond(self, usd, agent=None, model="claude-sonnet-4-5", **usage):
        """Log a response that costs so much, in a project whose policy has `DOLLAR_PRICES`."""
        row = claude_row(os.urandom(12).hex(), round(usd * 1000), model=model, **usage)
        if agent:
            return self.log_subagent(row | {"agentId": agent}, agent=agent)
        return self.log(row)

    def ask(self, agent=None, model="claude-sonnet-4-5"):
        """Ask before a model request, as the mod does. Returns "go", "wait" or "deny"."""
        self.said = self.hook("BeforeModel", agent_id=agent, model=model)
        return self.said.get("decision", "go")


class CodexSession(Session):
    host, prompt_event, tool_event = "codex", "UserPromptSubmit", "PreToolUse"


class GeminiSession(Session):
    host, prompt_event, tool_event = "gemini", "BeforeAgent", "BeforeTool"


class OpenCodeSession(Session):
    host, prompt_event, tool_event = "opencode", "Prompt", "PreToolUse"

    def respond(self, tokens, cost=0, model="gpt-4.1", provider=None):
        self.store(model, provider, type="step-finish", tokens={"input": tokens}, cost=cost)

    def end_tool(self, call_id, exit_code, output=None):
        state = {"status": "completed", "metadata": {"exit": exit_code}, "output": output}
        self.store("gpt-4.1", type="tool", tool="bash", callID=call_id, state=state)

    def store(self, model, provider=None, **part):
        name, now = os.urandom(12).hex(), int(clock.now().timestamp() * 1000)
        session = {"id": self.id, "parent_id": None, "directory": self.cwd, "time_created": 0}
        message = {"id": name, "session_id": self.id, "time_created": now}
        names = {"modelID": model, "providerID": provider}
        row = {**message, "message_id": name, "time_updated": now, "data": json.dumps(part)}
        self.database = store_rows(
            Path.home() / ".local/share/opencode/opencode.db",
            {"table": "session", **session},
            {"table": "message", **message, "data": json.dumps(names)},
            {"table": "part", **row},
        )


class PiSession(Session):
    host, prompt_event, tool_event = "pi", "Prompt", "PreToolUse"

    def respond(self, tokens, cost=0, model="gpt-4.1", provider=None, **more):
        usage = {"input": tokens, "cost": {"total": cost, **more}}
        self.store(role="assistant", model=model, provider=provider, responseId="same", usage=usage)

    def end_tool(self, call_id, exit_code, output=None):
        result = {"isError": exit_code != 0, "content": [{"type": "text", "text": output}]}
        self.store(role="toolResult", toolCallId=call_id, toolName="bash", **result)

    def store(self, **message):
        if not self.path.exists():
            self.log({"type": "session", "id": self.id, "cwd": self.cwd})
        row = {"type": "message", "id": os.urandom(4).hex(), "message": message}
        self.log({**row, "timestamp": clock.stamp(clock.now())})


class CopilotSession(Session):
    host, prompt_event, tool_event = "copilot", "UserPromptSubmit", "PreToolUse"

    def payload(self, event, **fields):
        return super().payload(event, **{"timestamp": clock.stamp(clock.now()), **fields})

    def respond(self, tokens, cost=0, model="gpt-4.1", agent=None):
        self.responses = getattr(self, "responses", 0) + 1
        row = dict.fromkeys(("output_tokens", "cache_read_tokens", "cache_write_tokens"), 0)
        row |= {"id": self.responses, "session_id": self.id, "agent_id": agent, "model": model}
        row |= {"input_tokens": tokens, "total_nano_aiu": round(cost * 10**11), "duration_ms": 5}
        self.database = store_rows(
            Path.home() / ".copilot/session-store.db",
            {"table": "sessions", "id": self.id, "cwd": self.cwd},
            {"table": "assistant_usage_events", **row, "created_at": clock.stamp(clock.now())},
        )
