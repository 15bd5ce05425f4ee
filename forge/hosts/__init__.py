"""Translates between Forge and the agent hosts. A host is one package here, and one name below."""

from importlib import import_module

from forge.hosts.base import Host

HOSTS = ("claude", "codex", "gemini", "opencode", "pi", "copilot")


def host_named(name: str) -> Host:
    """Return one of `HOSTS`. Only that host's code is loaded, because a hook has little time."""
    host: Host = import_module(f"forge.hosts.{name}.host").HOST
    return host
