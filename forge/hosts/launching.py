"""What the way in which a host is started does to Forge's hooks."""

from collections.abc import Mapping
from typing import NamedTuple


class Launch(NamedTuple):
    """Describes one host's command line and variables."""

    #: The usual ways to start it without its hooks, in words.
    example: str
    #: Flags with which it loads none of Forge's hooks.
    skips_hooks: tuple[str, ...] = ()
    #: Flags that change which hooks it loads, so that its files alone no longer tell.
    changes_hooks: tuple[str, ...] = ()
    #: Variables that keep it from sharing a daemon, whose hooks have the daemon's environment.
    alone: Mapping[str, str] = {}
    #: A flag that does the same where no variable can. Only some versions know it.
    alone_flag: str = ""


LAUNCHES = {
    "claude": Launch(
        "with --bare, --safe-mode, CLAUDE_CODE_SIMPLE, or disableAllHooks in --settings",
        skips_hooks=("--bare", "--safe-mode"),
        changes_hooks=("--settings", "--setting-sources", "--plugin-dir"),
    ),
    "codex": Launch(
        "before they were approved in /hooks, or with --disable hooks",
        changes_hooks=("--dangerously-bypass-hook-trust", "--cd", "-C", "--config", "-c"),
        # Any value keeps Codex out of its daemon, and an empty one changes nothing else.
        # Unlike --no-daemon, it also reaches a Codex that a script starts.
        alone={"CODEX_EXEC_SERVER_URL": ""},
    ),
    "gemini": Launch("in a folder that it did not trust", changes_hooks=("--skip-trust",)),
    "opencode": Launch(
        "with --pure", skips_hooks=("--pure",), changes_hooks=("--dir",), alone_flag="--standalone"
    ),
    "pi": Launch(
        "with --no-extensions, or in a folder that it did not trust",
        skips_hooks=("--no-extensions",),
        changes_hooks=("--approve", "--extension", "-e"),
    ),
    "copilot": Launch("in a folder that it did not trust", changes_hooks=("--config-dir", "-C")),
}


def likely_cause(host: str) -> str:
    """Return why a host may have run with no hook, for when none of its files says why."""
    example = LAUNCHES[host].example
    return f"it was started in a way that skips hooks, such as {example}"
