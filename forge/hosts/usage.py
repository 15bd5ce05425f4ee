"""The interface through which Forge reads what a host has spent.

A host may report usage in log files, in a database or in the hook's payload itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.context import Context
from forge.core.events import Event
from forge.core.responses import Response
from forge.core.wording import ESCALATE
from forge.hosts.calls import HookCall
from forge.pricing.reported import nanos_of

UNKNOWN_MODEL = "unknown"
#: What reading a row of the wrong shape raises. The row then counts as damaged.
BAD_ROW = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
#: Far more than any context window holds, so a row that claims it is damaged.
_MAX_RESPONSE_TOKENS = 10**10

#: Says how far a session has been read. It can be stored as JSON, and only its source reads it.
Cursor = Mapping[str, Any]


class Logged(NamedTuple):
    """A model response or a tool call, as a host reports it."""

    #: This is the same wherever the host, or a copy of its log, mentions the item again.
    key: str
    timestamp: object
    session: object
    agent: object
    response: Response | None = None
    tool: str | None = None
    #: Whether a fork copied it from its parent. It is None if the log does not say.
    copied: bool | None = None
    #: Whether it is a call that ended without being refused. No hook fires for an invalid one.
    ended: bool = False
    #: Whether a call that ended has failed. It is None if the host does not say.
    failed: bool | None = None
    #: Whether other items may have the same key, so that it takes `timestamp` to tell them apart.
    #: `identity.py` sets it.
    shares_key: bool = False
    #: Whether a response's usage is the provider's last word, and so corrects an earlier estimate.
    final: bool = False
    #: The folder in which the session worked, if the host says.
    folder: object = None


class Baseline(NamedTuple):
    """Marks what a session had already spent when Forge first saw it. Hooks never bill that.

    It is stored in the `session.started` event, so losing the session's state cannot move it.
    """

    started_at: str
    #: Says how much the host had logged. Only the usage source that wrote it can read it.
    log_sizes: str = ""
    #: Whether the log may repeat older responses, as a fork does. Their times then decide.
    replays: bool = False

    @classmethod
    def from_event(cls, started: Event) -> "Baseline":
        """Return the baseline that a `session.started` event holds."""
        started_at = started.get("started_at") or started["timestamp"]
        return cls(started_at, started.get("log_sizes", ""), bool(started.get("replays")))

    def predates(self, item: Logged) -> bool:
        """Return whether an item is a copy of something from before the session began."""
        if not self.replays:
            return False
        if item.copied is not None:
            return item.copied
        spent_at = clock.restamp(item.timestamp)
        return spent_at is not None and spent_at < self.started_at


class Reading(NamedTuple):
    """Holds what a live session has gained since its cursor."""

    #: The session's own responses and tool calls.
    items: Sequence[Logged]
    cursor: Cursor
    #: This is false if there is more to read than one hook has time for.
    complete: bool = True
    #: This is false if the session evidently reports no usage at all.
    reports_usage: bool = True
    #: The key and the signature of each call that is logged and has yet to end.
    waiting_calls: Mapping[str, str] = {}


class Passage(NamedTuple):
    """One stretch of a host's history, as an import reads it."""

    items: Sequence[Logged]
    #: How many bytes of the file it took up, for the progress bar.
    size: int
    damaged_lines: Sequence[int] = ()


#: Gives the baseline of a session that hooks have watched, and None for any other.
BaselineLookup = Callable[[object], Baseline | None]


class UsageSource(ABC):
    """Reads one host's usage, for a live session and for an import."""

    @abstractmethod
    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return a mark of all that a session has spent so far."""

    @abstractmethod
    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return what a session has spent since `cursor`, which is empty the first time."""

    @abstractmethod
    def usual_places(self, context: Context) -> list[Path]:
        """Return those files or folders that exist in which the host keeps a user's history."""

    @abstractmethod
    def find_history(self, path: Path) -> list[Path]:
        """Return the files to import when a person names this file or folder."""

    @abstractmethod
    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[Passage]:
        """Yield all the spend in a file, except the tool calls that hooks have counted."""


def tool_key(call_id: str) -> str:
    """Return the key under which a tool call is counted."""
    return f"tool:{call_id}"


def checked(item: Logged) -> Logged:
    """Return an item, or raise ValueError if only a damaged row could give it."""
    if not item.key or (item.response and max(item.response.usage) > _MAX_RESPONSE_TOKENS):
        raise ValueError("the row has no id, or more tokens than any response")
    return item


def was_refused(result: object) -> bool:
    """Return whether a tool's result is one of Forge's refusals."""
    return ESCALATE in str(result)


def host_cost(dollars: object, *, from_provider: bool = False) -> int | None:
    """Return a host's figure in nano-dollars, or None if Forge should price the response itself.

    A host writes 0 for a model that it has no price for, so only a provider's own 0 means free.
    """
    # Sums of floats end in stray digits, which would otherwise be rounded up.
    nanos = nanos_of(round(dollars, 12) if isinstance(dollars, float) else dollars)
    return nanos if nanos or from_provider else None
