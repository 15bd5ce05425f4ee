"""Every agent host implements this interface. The rest of Forge uses only these methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from forge.core.context import Context
from forge.hosts.calls import Answer, HookCall, Payload, Reply
from forge.hosts.usage import UsageSource
from forge.project.roots import Project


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
        return list(self.hook_files(project, context).values())
