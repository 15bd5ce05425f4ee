"""Translates between Forge and the agent hosts. A host is one package here, and one name below.

Its `protocol` reads payloads, words replies and knows the host's paths. Its `usage` reads what a
session has spent, and its `setup` says what to install. A hook loads only what it needs of them.
"""

from importlib import import_module

from forge.hosts.base import Host

HOSTS = ("claude", "codex", "gemini", "opencode", "pi", "copilot")


def host_named(name: str) -> Host:
    """Return one of `HOSTS`. Only that host's code is loaded, because a hook has little time."""
    host: Host = import_module(f"forge.hosts.{name}.protocol").HOST
    return host
