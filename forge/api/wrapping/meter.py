"""Turns a wrapped client's requests into calls, and keeps what is learned from one to the next."""

import warnings
from collections import OrderedDict

from forge.api.account import Account
from forge.api.verdicts import UnmeteredWarning
from forge.api.wrapping.calls import Call, Options
from forge.api.wrapping.demands import demand_of
from forge.api.wrapping.endpoints import metered_endpoint, unmetered_name
from forge.api.wrapping.framing import json_object
from forge.api.wrapping.sizing import size_of
from forge.core.responses import Response

_MOST_REMEMBERED = 10_000
#: The endpoints that this process has been warned about.
_warned: set[str] = set()


class Meter:
    """Belongs to one wrapped client and its copies."""

    def __init__(self, account: Account, options: Options) -> None:
        self.account, self._options = account, options
        #: The hosts that have refused to add usage to a chat stream.
        self.hosts_without_usage: set[str] = set()
        self._served_by: OrderedDict[str, str] = OrderedDict()
        self._reply_tokens: OrderedDict[str, int] = OrderedDict()

    def call_for(self, host: str, path: str, content: bytes) -> Call | None:
        """Return the call that a POST makes, or None if it costs nothing."""
        body = json_object(content)
        if endpoint := metered_endpoint(host, path, body):
            default_output = self._options.default_output_tokens
            size = size_of(body, endpoint.model, default_output, self._reply_tokens)
            demand = demand_of(endpoint, size, body, content, self._served_by.get(endpoint.model))
            return Call(self.account, self._options, demand, self._learn)
        if name := unmetered_name(path, body):
            self.warn_unmetered(name)
            return Call(self.account, self._options, None, self._learn)
        return None

    def warn_unmetered(self, name: str) -> None:
        """Warn once that an endpoint is not counted."""
        if name not in _warned:
            warnings.warn(
                f"Forge cannot meter {name}, so what it costs is not counted. "
                "To count it, make the call inside Budget.reserve and record its cost",
                UnmeteredWarning,
                stacklevel=1,
            )
            _warned.add(name)  # A filter that makes the warning an error refuses every such call.

    def _learn(self, requested: str, reply_id: object, response: Response) -> None:
        self._served_by[requested] = response.model
        if isinstance(reply_id, str):
            self._reply_tokens[reply_id] = response.usage.tokens()
        for memory in (self._served_by, self._reply_tokens):
            if len(memory) > _MOST_REMEMBERED:
                memory.popitem(last=False)
