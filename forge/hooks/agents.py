"""Follows each agent of a session: which model it uses, and whether it has a request under way."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from forge.core.entries import Entry
from forge.core.responses import Response, Usage
from forge.hosts.base import UNKNOWN_MODEL, HookCall

_REMEMBERED_AGENTS = 200
#: About what a new agent's instructions and tools come to, with a short answer.
_FIRST_REQUEST = Usage(output_tokens=500, cache_write_tokens=20_000)


class Agent(NamedTuple):
    """What is known about one agent."""

    #: These four describe its latest response.
    key: str = ""
    model: str | None = None
    usage: Sequence[int] = ()
    billing: str | None = None
    #: Whether Forge has let it make a request whose response is not yet counted.
    is_in_flight: bool = False
    #: Whether its host asked Forge before its latest request, and so will ask before the next.
    is_asked_for: bool = False
    #: Whether Forge has ended it.
    is_cut_off: bool = False


class Agents:
    """Updates a session's agents with what one hook call has found out."""

    def __init__(self, by_id: Mapping[str, Agent], call: HookCall) -> None:
        #: The main agent's id is empty.
        self.by_id, self._call, self._id = dict(by_id), call, call.agent or ""
        #: The holds of the requests that have ended.
        self.ended_holds: list[str] = []

    @property
    def caller(self) -> Agent:
        """The agent that the hook is about."""
        return self.by_id.get(self._id, Agent())

    @property
    def model(self) -> str | None:
        """The model that the caller is using, as far as that is known."""
        return self.caller.model

    def take(self, responses: Iterable[Entry]) -> None:
        """Take note of new responses, and of the model that the hook names."""
        for entry in responses:
            agent_id, key = entry.labels.get("agent", ""), entry.labels["key"]
            agent, response = self.by_id.get(agent_id, Agent()), entry.response
            identity = f"{key} {entry.spent_at}" if entry.identity == "time" else key
            if response and identity != agent.key:
                latest = identity, response.model, response.usage, entry.labels.get("billing")
                self._land(agent_id)
                self._put(agent_id, Agent(*latest, False, agent.is_in_flight, agent.is_cut_off))
        # At a prompt, the person may have chosen another model.
        model = self._call.model or (None if self._call.from_person else self.model)
        if model != self.model:
            self._put(self._id, self.caller._replace(model=model))

    def end_request(self) -> None:
        """Note that the caller has no request under way, or that no agent has."""
        for agent_id in [*self.by_id] if self._call.event == "SessionEnd" else [self._id]:
            self._land(agent_id)

    def hold_id(self, agent_id: str | None = None) -> str:
        """Return the id of the hold for an agent's requests, by default the caller's."""
        return f"{self._call.session} {self._id if agent_id is None else agent_id}"

    def likely_response(self) -> Response:
        """Guess the caller's next response from its last, or else from its siblings'."""
        recent = [each.usage for each in (self.caller, *self.by_id.values()) if each.usage]
        usages = [Usage(*each) for each in (recent[:1] if self.caller.usage else recent)]
        usage = max(usages, key=Usage.tokens, default=_FIRST_REQUEST)
        return Response(self.model or UNKNOWN_MODEL, usage)

    def let_ask(self) -> None:
        """Note that the caller's request is on its way."""
        self._put(
            self._id, self.caller._replace(is_in_flight=True, is_asked_for=True, is_cut_off=False)
        )

    def cut_off(self) -> None:
        """Note that the caller is a subagent which Forge has ended."""
        self._put(self._id, self.caller._replace(is_cut_off=True))

    def others_cut_off(self) -> list[str]:
        """Return the other agents that Forge has ended."""
        return [name for name, each in self.by_id.items() if each.is_cut_off and name != self._id]

    def _land(self, agent_id: str) -> None:
        if (agent := self.by_id.get(agent_id)) and agent.is_in_flight:
            self.ended_holds.append(self.hold_id(agent_id))
            self.by_id[agent_id] = agent._replace(is_in_flight=False)

    def _put(self, agent_id: str, agent: Agent) -> None:
        self.by_id.pop(agent_id, None)
        self.by_id[agent_id] = agent
        if len(self.by_id) > _REMEMBERED_AGENTS:
            del self.by_id[next(filter(None, self.by_id))]
