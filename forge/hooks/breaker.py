"""The breaker, which stops an agent that is stuck, even while it is within its budget."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from forge.core.entries import labels
from forge.core.events import Event
from forge.core.text import checksum, printable
from forge.hooks.tool_calls import Ending
from forge.hosts.base import HookCall, Host, ToolCall
from forge.policy.config import Config

_LONGEST_CYCLE = 5
_REMEMBERED_COMMANDS = 200
_REMEMBERED_FAILURES = 20
#: Times and addresses are looked for in only this much of the end of a failure's text.
_SEARCHED_CHARACTERS = 200_000
# This is compiled when a command first fails.
_TIMES_AND_ADDRESSES = r"""(?x)
    \d{4}[-/]\d\d[-/]\d\d (?:[T_ ]\d\d[:_]\d\d[:_]\d\d (?:[.,_]\d{1,9})?)?
  | (?<![\w:]) \d\d?:\d\d (?: :\d\d (?:[.,]\d{1,9})? | \.\d{1,9} )
  | (?<![\w.]) (?:\d{1,4}[hm][ ]?){0,2} \d{1,9} (?:\.\d{1,12})? [ ]?
    (?:[nuµm]?s|sec(?:ond)?s?|min)\b
  | (?:duration_ms|elapsed) [":= ]{1,3} [\d.]{1,20}
  | 0x[0-9a-fA-F]{8,16}
  | (?:localhost|127\.0\.0\.1|\[::1\]):\d{5}
  | /pytest-\d{1,9}/ | /tmp\w{8}\b
"""


class _Step(NamedTuple):
    """One call that an agent has made."""

    entry_id: str
    action: str
    #: The kinds of policy whose `ignore` names it.
    ignored_by: Sequence[str]
    #: A checksum of its result, which is empty while that is unknown.
    result: str = ""


class BreakerCounts(NamedTuple):
    """What the breaker knows about one agent. It holds checksums, and no tool input or output."""

    #: Its latest calls, as far back as they could be part of a loop.
    steps: Sequence[_Step] = ()
    #: The ways in which each command has failed since it last succeeded.
    failures: Mapping[str, Sequence[str]] = {}
    #: How often each command has failed since it last showed something new.
    times_failed: Mapping[str, int] = {}
    #: Why the agent is stopped, if it is.
    tripped: str | None = None


class Breaker:
    """Watches the agents of one session, by the `[breaker]` table of each budget."""

    def __init__(
        self,
        by_agent: Mapping[str, BreakerCounts],
        host: Host,
        call: HookCall,
        configs: Sequence[Config],
    ) -> None:
        self._configs = [config for config in configs if config.table("breaker")]
        self._host, self._call, self._agent = host, call, call.agent or ""
        #: Each agent's counts, by its id. The main agent's id is empty.
        self.by_agent = dict(by_agent) if self._configs and not call.from_person else {}
        #: The fields of a `breaker.tripped` event, if this call has tripped the breaker.
        self.event_fields: Event | None = None
        #: Whether it was the personal policy's breaker that this call has tripped.
        self.is_personal = False

    @property
    def tripped(self) -> str | None:
        """Why the calling agent is stopped, if it is."""
        return self.by_agent.get(self._agent, BreakerCounts()).tripped

    def take_results(self, endings: Iterable[Ending]) -> None:
        """Take note of how some calls have ended."""
        for ending in endings if self._configs else ():
            call, result = ending.call, _result_of(ending)
            counts = self._counts_of(call.agent or "")
            steps = [
                step._replace(result=result) if step.entry_id == call.entry_id else step
                for step in counts.steps
            ]
            if call.command and ending.failed is not None:
                counts = _after_command(counts, call.command, result if ending.failed else None)
            self.by_agent[call.agent or ""] = counts._replace(steps=steps)

    def admits(self, tool_call: ToolCall, entry_id: str) -> bool:
        """Take note of a new call, and return whether the agent may make it."""
        if not self._configs or self.tripped:
            return not self.tripped
        counts = self._counts_of(self._agent)
        if tool_call.name in self._host.waiting_tools:  # A loop with a wait in it is a wait.
            self.by_agent[self._agent] = counts._replace(steps=())
            return True
        ignored_by = [each.kind for each in self._configs if _is_ignored(tool_call, each)]
        steps = [*counts.steps, _Step(entry_id, tool_call.action, ignored_by)]
        spans = {size: _loop_span(steps, size) for size in range(1, _LONGEST_CYCLE + 1)}
        most_repeats = max(each.table("breaker").get("max_repeats") or 0 for each in self._configs)
        kept = min(max(spans.values()), _LONGEST_CYCLE * (most_repeats + 1))
        self.by_agent[self._agent] = counts._replace(steps=steps[-kept:])
        failures = counts.times_failed.get(checksum(tool_call.command), 0)
        for config in (each for each in self._configs if each.kind not in ignored_by):
            limits = config.table("breaker")
            if (limit := limits.get("max_failures")) and failures >= limit:
                cause = f"the same command has failed {failures} times with nothing new"
                return self._trip(tool_call, config, "max_failures", cause)
            limit = limits.get("max_repeats")
            for size, span in spans.items():
                is_ignored = any(config.kind in step.ignored_by for step in steps[-size:])
                if limit and span > size * limit and span >= 2 * size and not is_ignored:
                    tool = printable(tool_call.name)
                    calls = f"{tool} call was" if size == 1 else f"{size} calls were"
                    cause = f"the same {calls} made {(span - 1) // size} times in a row"
                    return self._trip(tool_call, config, "max_repeats", cause)
        return True

    def _counts_of(self, agent: str) -> BreakerCounts:
        counts = self.by_agent.get(agent, BreakerCounts())
        if isinstance(counts.steps, str):  # Version 0.2 saved counts that say nothing of results.
            return BreakerCounts(tripped=counts.tripped)
        return counts._replace(steps=[_Step(*each) for each in counts.steps])

    def _trip(self, tool_call: ToolCall, config: Config, rule: str, cause: str) -> bool:
        source = config.source("breaker")
        message = f"{cause}, which is {rule} under {source}"
        self.by_agent[self._agent] = BreakerCounts(tripped=message)
        self.is_personal = config.kind == "personal"
        self.event_fields = {
            "rule": rule,
            "limit": config.table("breaker")[rule],
            "source": source,
            "message": message,
            "input_hash": tool_call.action.rpartition(" ")[2],
            **labels(session=self._call.session, agent=self._call.agent, tool=tool_call.name),
        }
        return False


def _loop_span(steps: Sequence[_Step], size: int) -> int:
    """Return how many of the latest steps go round in a cycle of `size` calls."""
    results: dict[int, str] = {}
    for back, step in enumerate(reversed(steps)):
        place = back % size
        is_new_result = step.result and results.setdefault(place, step.result) != step.result
        if is_new_result or step.action != steps[-1 - place].action:
            return back
    return len(steps)


def _after_command(counts: BreakerCounts, command: str, failure: str | None) -> BreakerCounts:
    """Return the counts after a command has failed in some way or, with None, has succeeded."""
    failures, times = dict(counts.failures), dict(counts.times_failed)
    earlier = failures.pop(command, ())
    if failure is not None:
        is_known = failure in earlier or not failure
        times[command] = times[command] + 1 if earlier and is_known else 1
        others = [each for each in earlier if each != failure]
        failures[command] = [*others, failure][-_REMEMBERED_FAILURES:]
    recent = list(failures)[-_REMEMBERED_COMMANDS:]
    return counts._replace(
        failures={each: failures[each] for each in recent},
        times_failed={each: times[each] for each in recent},
    )


def _result_of(ending: Ending) -> str:
    """Return a checksum of what a call gave. A failure's leaves out its times and addresses."""
    if ending.output is None:
        return ""
    text = str(ending.output)
    if ending.failed:
        start, end = text[:-_SEARCHED_CHARACTERS], text[-_SEARCHED_CHARACTERS:]
        # Test runners pad a line to the screen's width, so the padding changes with the time.
        text = start + re.sub(r"([= ])\1+", r"\1", re.sub(_TIMES_AND_ADDRESSES, "", end))
    return checksum(f"{bool(ending.failed)} {text}")


def _is_ignored(tool_call: ToolCall, config: Config) -> bool:
    patterns = config.table("breaker").get("ignore", ())
    names = tool_call.command.strip(), tool_call.name
    return any(
        name == each or fnmatchcase(name, each) for each in patterns for name in names if name
    )
