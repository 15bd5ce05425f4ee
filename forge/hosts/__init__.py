"""Translates for agent hosts. A host is a package here with three modules, and a name below.

`protocol` reads its hook payloads and words the replies, `log` reads its logs, and `setup` says
what to install. They load separately, because a hook has no time for what it does not use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from forge.hosts.calls import HookProtocol
    from forge.hosts.json_hooks.settings import Setup
    from forge.hosts.logs import LogFormat

HOSTS = ("claude", "codex", "gemini")


def protocol_of(host: str) -> "HookProtocol":
    return cast("HookProtocol", import_module(f"forge.hosts.{host}.protocol").PROTOCOL)


def log_format_of(host: str) -> "LogFormat":
    return cast("LogFormat", import_module(f"forge.hosts.{host}.log").FORMAT)


def setup_of(host: str) -> "Setup":
    return cast("Setup", import_module(f"forge.hosts.{host}.setup").SETUP)
