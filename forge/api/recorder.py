"""The two ways to report spend, which a budget and a hold have in common."""

from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Generic, TypeVar

from forge.budget.reported import reported_entry
from forge.core.entries import Entry
from forge.core.errors import InputError

Count = int | str
Dollars = Decimal | int | float | str
Result = TypeVar("Result")


class Recorder(ABC, Generic[Result]):
    """Checks what a caller reports, and makes an entry of it for a subclass to store."""

    def record(
        self,
        *,
        tokens: Count | None = None,
        usd: Dollars | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Result:
        """Store spend, and return where the budget stands.

        A retry with the same `id` counts once.
        """
        amounts = {"tokens": tokens, "usd": usd, "tool_calls": tool_calls}
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        return self._store(reported_entry({"id": id, **amounts, **names}, str))

    def record_usage(
        self,
        response: object = None,
        *,
        model: str | None = None,
        input_tokens: Count | None = None,
        output_tokens: Count | None = None,
        cache_read_tokens: Count | None = None,
        cache_write_tokens: Count | None = None,
        cache_write_1h_tokens: Count | None = None,
        web_searches: Count | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Result:
        """Price and add what a provider's SDK or a framework returned, or a model's token kinds.

        `input_tokens` leaves out cached tokens. The model's name may also come first.
        """
        if isinstance(response, str) and model is None:
            model, response = response, None
        kinds = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cache_write_1h_tokens": cache_write_1h_tokens,
            "web_searches": web_searches,
        }
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        given = {"id": id, "tool_calls": tool_calls, **kinds, **names}
        if response is not None:
            from forge.usage.responses import read_response

            return self._store(reported_entry(given, str, read_response(response, model)))
        if all(count is None for count in kinds.values()):
            raise InputError("record_usage needs a response, or a model and its token kinds")
        return self._store(reported_entry(given, str))

    @abstractmethod
    def _store(self, entry: Entry) -> Result: ...
