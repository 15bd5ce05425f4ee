"""Answer a host's hook. The host calls this, with its payload on stdin.

Usage:
  forge hooks run HOST

HOST is claude, codex, gemini, opencode, pi or copilot. The verdict is in the JSON reply, in the
host's own protocol.

Example:
  forge hooks run claude < payload.json
"""

from forge.cli.arguments import Arguments, choice
from forge.cli.console import Console, Exit, is_terminal
from forge.core.errors import InputError
from forge.hooks.hook import MAX_PAYLOAD_BYTES, Hook
from forge.hosts import HOSTS, host_named


def run(arguments: Arguments, console: Console) -> int:
    """Read the payload from stdin, and print the reply."""
    host = choice(arguments["host"], HOSTS, "HOST")
    if is_terminal(console.stdin):
        raise InputError(f"a host calls this. To connect one, run: forge hooks install {host}")
    payload = console.stdin.buffer.read(MAX_PAYLOAD_BYTES + 1) if console.stdin else b""
    hook = Hook(host_named(host), console.context)
    reply = hook.answer(payload)
    if reply.stdout:  # With nothing on stdout, Gemini would read a note on stderr as the reply.
        console.out_json(reply.stdout)
        console.note(*hook.notes)
        console.await_reader()
    hook.finish()
    for line in (reply.complaint or "").splitlines():
        console.err(line)
    return Exit.EXCEEDED if reply.complaint else Exit.OK
