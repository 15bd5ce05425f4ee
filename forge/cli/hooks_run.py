"""Answer a host's hook. The host calls this, with its payload on stdin.

Usage:
  forge hooks run HOST

HOST is claude, codex or gemini. The verdict is in the JSON reply, in the host's own protocol.

Example:
  forge hooks run claude < payload.json
"""

import sys

from forge.cli import console
from forge.cli.arguments import Arguments, choice
from forge.cli.console import Exit
from forge.core.errors import InputError
from forge.hooks.hook import MAX_PAYLOAD_BYTES, Hook
from forge.hosts import HOSTS


def run(arguments: Arguments, notes: list[str]) -> int:
    host = choice(arguments["host"], HOSTS, "HOST")
    if console.is_terminal(sys.stdin):
        raise InputError(f"a host calls this. To connect one, run: forge hooks install {host}")
    hook = Hook(host, notes)
    reply = hook.answer(sys.stdin.buffer.read(MAX_PAYLOAD_BYTES + 1) if sys.stdin else b"")
    if reply.stdout:
        console.out_json(reply.stdout)
    else:
        notes.clear()  # with nothing on stdout, Gemini would read stderr as the reply
    hook.finish()
    for line in (reply.complaint or "").splitlines():
        console.err(line)
    return Exit.EXCEEDED if reply.complaint else Exit.OK
