"""The breaker, which stops an agent that is stuck, even while it is within its budget."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from forge.core.entries import labels
from forge.core.events import Event
from forge.core.text import checksum, printable
from forge.hooks.tool_calls import Tracked
from forge.hosts.base import HookCall, ToolCall
from forge.policy.config import Config

_REMEMBERED_COMMANDS = 200


class BreakerCounts(NamedTuple):
    """What the breaker knows about one agent. It holds checksums, and no tool input."""

    #: The signature of the agent's last call, and how often it has made that call in a row.
    signature: str = ""
    repeats: int = 0
    #: How often each command has failed since it last succeeded.
    failures: Mapping[str, int] | None = None
    #: Why the agent is stopped, if it is.
    tripped: str | None = None


class Breaker:
    """Watches the agents of one session, by the `[breaker]` table of each budget."""

    def __init__(
        self, by_agent: Mapping[str, BreakerCounts], call: HookCall, configs: Sequence[Config]
    ) -> None:
        self._configs = [config for config in configs if config.table("breaker")]
        self._call, self._agent = call, call.agent or ""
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

    def take_results(self, results: Iterable[tuple[Tracked, bool]]) -> None:
        """Count the commands that have failed, and forget the failures of those that succeeded."""
        for tracked, failed in results if self._configs else ():
            agent = tracked.agent or ""
            counts = self.by_agent.get(agent, BreakerCounts())
            failures = dict(counts.failures or {})
            before = failures.pop(tracked.command, 0)
            if failed and tracked.command:
                failures[tracked.command] = before + 1
            recent = dict(list(failures.items())[-_REMEMBERED_COMMANDS:])
            self.by_agent[agent] = counts._replace(failures=recent)

    def admits(self, tool_call: ToolCall) -> bool:
        """Take note of a new call, and return whether the agent may make it."""
        if not self._configs or self.tripped:
            return not self.tripped
        counts = self.by_agent.get(self._agent, BreakerCounts())
        repeats = counts.repeats if tool_call.signature == counts.signature else 0
        failures = (counts.failures or {}).get(checksum(tool_call.command), 0)
        self.by_agent[self._agent] = counts._replace(
            signature=tool_call.signature, repeats=repeats + 1
        )
        tool = printable(tool_call.name)
        for rule, times, cause in (
            ("max_failures", failures, f"the same command has failed {failures} times"),
            ("max_repeats", repeats, f"the same {tool} call was made {repeats} times in a row"),
        ):
            for config in self._configs:
                limit = config.table("breaker").get(rule)
                if limit is not None and times >= limit and not _is_ignored(tool_call, config):
                    self._trip(tool_call, rule, limit, cause, config.source("breaker"))
                    self.is_personal = config.kind == "personal"
                    return False
        return True

    def _trip(self, tool_call: ToolCall, rule: str, limit: int, cause: str, source: str) -> None:
        message = f"{cause}, which is {rule} under {source}"
        self.by_agent[self._agent] = self.by_agent[self._agent]._replace(tripped=message)
        self.event_fields = {
            "rule": rule,
            "limit": limit,
            "source": source,
            "message": message,
            "input_hash": tool_call.signature.rpartition(" ")[2],
            **labels(session=self._call.session, agent=self._call.agent, tool=tool_call.name),
        }


def _is_ignored(tool_call: ToolCall, config: Config) -> bool:
    patterns = config.table("breaker").get("ignore", ())
    names = tool_call.command.strip(), tool_call.name
    return any(
        name == each or fnmatchcase(name, each) for each in patterns for name in names if name
    )
