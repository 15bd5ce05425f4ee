"""The interface that every agent host implements, in terms that suit them all.

A `Host` translates a hook's call and Forge's answer. Its `UsageSource` reads what a session has
spent, from log files, from a database or from the hook's payload itself.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.context import Context
from forge.core.entries import label
from forge.core.events import Event
from forge.core.responses import Response
from forge.core.text import checksum, storable
from forge.core.wording import STOP_MARKS
from forge.hosts.managed import managed_hook_file
from forge.project.roots import Project

Payload = Mapping[str, Any]
#: This stands for the session when a payload names none.
UNKNOWN_SESSION = "unknown"
UNKNOWN_MODEL = "unknown"
#: What reading a row of the wrong shape raises. The row then counts as damaged.
BAD_ROW = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
#: Far more than any context window holds, so a row that claims it is damaged.
_MAX_RESPONSE_TOKENS = 10**10

#: Says how far a session has been read. It can be stored as JSON, and only its source reads it.
Cursor = Mapping[str, Any]


class ToolCall(NamedTuple):
    """One use of a tool by an agent."""

    name: str
    #: The host's id for it, which its log uses too. A gateway may give many calls the same one.
    id: str | None = None
    #: The shell command that it runs, and the files that it edits.
    command: str = ""
    edits: tuple[str, ...] = ()
    #: What `call_signature` returns for it. This is equal for calls with the same input.
    signature: str = ""
    #: The same without the call's caption. This is equal for calls that do the same.
    action: str = ""
    #: When the host asked about it. With no id, this shows that two hooks mean the same call.
    asked_at: str | None = None
    #: Whether it failed. This is None if it has yet to run, or if the host does not say.
    failed: bool | None = None
    #: What it gave, less what the host itself changes each time. Only a checksum is ever kept.
    output: object = None


class HookCall(NamedTuple):
    """What a host tells Forge when it fires a hook."""

    event: str
    session: str
    cwd: str | None
    #: The logs that the payload names, the caller's own first.
    logs: tuple[str, ...]
    agent: str | None
    payload: Payload
    #: The call that waits for permission if `gates_tool` is set, and otherwise calls that ended.
    tool_calls: tuple[ToolCall, ...] = ()
    #: Whether its tool call has yet to run.
    gates_tool: bool = False
    #: This is false where the host ignores a stop, or takes it as a reason to go on.
    can_stop: bool = False
    can_tell_model: bool = False
    #: Whether the response that asked for `tool_calls` is about to reach the log.
    awaits_log: bool = False
    #: Whether the session's log will repeat responses from before the session began.
    replays: bool = False
    #: Whether the person has just sent a prompt, which clears a tripped breaker.
    from_person: bool = False
    #: Why the host must not do what it is about to do, whatever the budget says.
    objection: str | None = None
    #: The model that the calling agent is using, if the host says.
    model: str | None = None
    #: Whether the agent is about to make a model request, and its host can keep that waiting.
    can_wait: bool = False
    #: Whether the agent has no request under way any more.
    ends_turn: bool = False


class Answer(NamedTuple):
    """What Forge has decided about one hook call."""

    #: Why the agent must stop.
    stop: str | None = None
    #: Why this one call is refused, although the agent may go on.
    deny: str | None = None
    to_model: str | None = None
    to_person: str | None = None
    over_budget: bool = False
    #: Whether the agent must ask again in a moment, since others' requests may use up the budget.
    wait: bool = False
    #: Whether every budget here lets an agent go on if Forge should later fail to answer.
    allows_on_error: bool = False


class Reply(NamedTuple):
    """An answer in the form that one host understands."""

    stdout: dict[str, Any]
    #: This goes to stderr with exit 1, where the host shows a person nothing else.
    complaint: str | None = None


class Logged(NamedTuple):
    """A model response or a tool call, as a host reports it."""

    #: This is the same wherever the host, or a copy of its log, mentions the item again.
    key: str
    timestamp: object
    session: object
    agent: object
    response: Response | None = None
    #: With a response, this is the tool that has reported the usage as its own.
    tool: str | None = None
    #: Whether a fork copied it from its parent. It is None if the log does not say.
    copied: bool | None = None
    #: Whether it is a call that ended without being refused. No hook fires for an invalid one.
    ended: bool = False
    #: Whether a call that ended has failed. It is None if the host does not say.
    failed: bool | None = None
    #: What a call that ended gave, as `ToolCall.output` has it.
    output: object = None
    #: Whether other items may have the same key, so that it takes `timestamp` to tell them apart.
    #: `identity.py` sets it.
    shares_key: bool = False
    #: Whether a response of another session may have the same key. A copy keeps the `timestamp`.
    may_share_key: bool = False
    #: Whether a response's usage is the provider's last word, and so corrects an earlier estimate.
    final: bool = False
    #: The folder in which the session worked, if the host says.
    folder: object = None
    #: The git branch that was checked out there, if the host says.
    branch: object = None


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
    #: What `windows_text` gives for the session's subscription. With None, there is no news of it.
    plan: str | None = None


class LogChunk(NamedTuple):
    """One stretch of a host's history, as an import reads it."""

    items: Sequence[Logged]
    #: How many bytes of the file it took up, for the progress bar.
    size: int
    damaged_lines: Sequence[int] = ()
    #: Says that the file shows spend which cannot be counted, in words that follow its name.
    unmetered: str | None = None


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
    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield all the spend in a file, except the tool calls that hooks have counted."""

    def read_sessions(
        self, path: Path, baseline_of: BaselineLookup, sessions: Collection[str]
    ) -> Iterator[LogChunk]:
        """Yield what `read_history` does. To save time, a source may leave out other sessions."""
        return self.read_history(path, baseline_of)

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Return the response with which each session in a file began.

        To save time, a source may leave out the sessions that have spent nothing `since`.
        """
        first: dict[str, Logged] = {}
        for chunk in self.read_history(path, lambda session: None):
            for item in chunk.items:
                if item.response:
                    first.setdefault(str(item.session), item)
        return first.values()


class Host(ABC):
    """Knows how to answer one host, and where that host keeps its files."""

    #: The name on Forge's command line, which is also the name of the host's own program.
    name: str
    #: What people call it.
    title: str
    #: The event that asks whether a tool may run. An unreadable payload is answered as this.
    tool_event: str
    #: The variable that holds the folder in which the session began, if the host sets one.
    project_variable: str = ""
    #: The host may hide variables from its hooks, but never those that begin with this.
    kept_prefix: str = ""
    #: How long `run` lets it stop by itself, if ending it sooner would lose some usage.
    stopping_seconds: float = 0
    #: Its tools that wait for other work, and so may be called again and again.
    waiting_tools: tuple[str, ...] = ()
    #: Its tools that start a subagent.
    spawning_tools: tuple[str, ...] = ()
    #: Whether its hooks say which subagent they are about.
    names_subagents: bool = True
    #: Whether it says how much of a subscription is used.
    reports_plan: bool = False
    #: What a person types before a shell command at its prompt, if that runs it even when stopped.
    shell_prefix: str = ""

    def sender(self, payload: Payload, context: Context) -> "Host":
        """Return the host that sent a payload, since one host may run the hooks of another."""
        return self

    @abstractmethod
    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a hook's payload. Return None for an event that Forge has no use for."""

    @abstractmethod
    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Put Forge's answer in the form that this host obeys."""

    def after_stop(self, call: HookCall, context: Context) -> None:  # noqa: B027
        """Do whatever else it takes to stop this host. It is called after the reply is sent."""

    def usage(self) -> UsageSource:
        """Return the reader of this host's usage. It is loaded only now, to keep hooks quick."""
        source: UsageSource = import_module(f"forge.hosts.{self.name}.usage").USAGE
        return source

    @abstractmethod
    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the file that holds Forge's hooks in each scope. The first is the default."""

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the files that an agent must not change, because that could switch hooks off."""
        managed = managed_hook_file(self.name, context)
        return [*self.hook_files(project, context).values(), *([managed] if managed else [])]


def text_of(fields: object, name: str) -> str | None:
    """Return a payload's field if it holds text, and otherwise None."""
    value = fields.get(name) if isinstance(fields, Mapping) else None
    return storable(value) if isinstance(value, str) and value else None


def label_of(fields: object, name: str) -> str | None:
    """Return a payload's text field, shortened to fit in an event."""
    value = text_of(fields, name)
    return value and label(value)


def call_signature(name: object, arguments: object) -> str:
    """Return a tool's name with a checksum of its input. None of the input itself is kept."""
    return f"{name} {checksum(json.dumps(arguments, sort_keys=True))}"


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
    text = str(result)
    return any(mark in text for mark in STOP_MARKS)
