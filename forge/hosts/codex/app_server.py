"""Talks to Codex's app server, for two things that its hook contract does not offer."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge.core.context import Context

_INITIALIZE = {
    "id": 1,
    "method": "initialize",
    "params": {"clientInfo": {"name": "forge-budget", "version": "1"}},
}
_INTERRUPT_STEP_SECONDS = 0.25
_LIST_TIMEOUT_SECONDS = 15


def codex_home(context: Context) -> Path:
    """Return the folder that holds the user's own Codex settings and logs."""
    return Path(context.env.get("CODEX_HOME") or context.home() / ".codex")


def interrupt_turn(thread: str, turn: str, context: Context) -> None:
    """End a turn of the terminal UI, if its daemon is running.

    A signal would not do, because other sessions share the daemon.
    """
    socket_path = os.path.realpath(
        codex_home(context) / "app-server-control/app-server-control.sock"
    )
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
    # A failure here is ignored, because the tool is refused in any case.
    with (
        suppress(OSError, WebSocketException, ValueError),
        unix_connect(socket_path, open_timeout=step, close_timeout=0, compression=None) as daemon,
    ):
        daemon.send(json.dumps(_INITIALIZE))
        daemon.recv(step)
        daemon.send(json.dumps({"method": "initialized"}))
        daemon.send(json.dumps(interrupt))
        for _ in range(2):  # The daemon usually ends this hook before it answers.
            if json.loads(daemon.recv(step / 2)).get("id") == 2:
                break


def list_hooks(project: Path, context: Context) -> list[dict[str, Any]] | None:
    """Return the hooks that Codex would load, with their `trustStatus`, or None if it won't say."""
    import subprocess
    import threading

    listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project)]}}
    with (
        suppress(OSError, ValueError, LookupError, TypeError),
        subprocess.Popen(
            ["codex", "app-server"],
            cwd=os.sep,  # A program may load code from its folder.
            env=context.env,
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
