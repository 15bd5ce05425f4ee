"""Plays an agent host: writes its log, and calls Forge's hook as it would."""

import json
import os
from pathlib import Path

from forge.core import clock
from tests.support import forge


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
        result = forge(f"hooks run {self.host}", stdin=self.payload(event, **fields).encode())
        assert result.code == 0
        return result.json

    def tool(self, command="ls", **fields):
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        if self.host != "gemini":
            call["tool_use_id"] = os.urandom(4).hex()
        return self.hook(self.tool_event, **call | fields)


class ClaudeSession(Session):
    host, prompt_event, tool_event = "claude", "UserPromptSubmit", "PreToolUse"

    def log_subagent(self, *rows):
        append_rows(self.path.with_suffix("") / "subagents/agent-a1.jsonl", *rows)


class CodexSession(Session):
    host, prompt_event, tool_event = "codex", "UserPromptSubmit", "PreToolUse"


class GeminiSession(Session):
    host, prompt_event, tool_event = "gemini", "BeforeAgent", "BeforeTool"
