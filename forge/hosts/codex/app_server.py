"""Talks to Codex's app server, for two things that its hook contract does not offer."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

_INITIALIZE = {
    "id": 1,
    "method": "initialize",
    "params": {"clientInfo": {"name": "forge-budget", "version": "1"}},
}
_INTERRUPT_STEP_SECONDS = 0.25
_LIST_TIMEOUT_SECONDS = 15


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def interrupt_turn(thread: str, turn: str) -> None:
    """End a turn of the terminal UI, if its daemon is there. Never a signal: others share it."""
    socket_path = os.path.realpath(codex_home() / "app-server-control/app-server-control.sock")
    if not os.path.exists(socket_path):
        return
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import unix_connect

    step = _INTERRUPT_STEP_SECONDS
    interrupt = {
        "id": 2,
        "method": "turn/interrupt",
        "params": {"threadId": thread, "turnId": turn},
    }
    # Best effort: the tool is refused whether or not this works.
    with (
        suppress(OSError, WebSocketException, ValueError),
        unix_connect(socket_path, open_timeout=step, close_timeout=0, compression=None) as daemon,
    ):
        daemon.send(json.dumps(_INITIALIZE))
        daemon.recv(step)
        daemon.send(json.dumps({"method": "initialized"}))
        daemon.send(json.dumps(interrupt))
        for _ in range(2):  # the daemon usually ends this hook before it answers
            if json.loads(daemon.recv(step / 2)).get("id") == 2:
                break


def list_hooks(project: Path) -> list[dict[str, Any]] | None:
    """The hooks that Codex would load there, each with its `trustStatus`; None if it won't say."""
    import subprocess
    import threading

    listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project)]}}
    with (
        suppress(OSError, ValueError, LookupError, TypeError),
        subprocess.Popen(
            ["codex", "app-server"],
            cwd=project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as server,
    ):
        watchdog = threading.Timer(_LIST_TIMEOUT_SECONDS, server.terminate)
        watchdog.daemon = True
        watchdog.start()
        if server.stdin and server.stdout:
            server.stdin.write(f"{json.dumps(_INITIALIZE)}\n{json.dumps(listing)}\n".encode())
            server.stdin.flush()
            for message in map(json.loads, server.stdout):
                if message.get("id") == 2:
                    return list(message["result"]["data"][0]["hooks"])
    return None
