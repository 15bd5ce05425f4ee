"""Gets Forge's errors and warnings to the caller of an SDK.

An SDK catches every `Exception` of its HTTP client, retries, and reports a connection error. So an
error crosses its retry loop inside a `BaseException`, and is taken out again in the client's
`request`, through which all calls go.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from forge.api.verdicts import UnmeteredWarning

_is_expected = ContextVar("forge_carrier_is_expected", default=False)
#: The endpoints that this process has been warned about.
_warned: set[str] = set()


class _Carrier(BaseException):
    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


def warn_unmetered(name: str) -> None:
    """Warn once that an endpoint is not counted."""
    if name not in _warned:
        warnings.warn(
            f"Forge cannot meter {name}, so what it costs may not be counted. "
            "To be sure that it is, make the call inside Budget.reserve and record its cost",
            UnmeteredWarning,
            stacklevel=1,
        )
        _warned.add(name)  # A filter that makes the warning an error refuses every such call.


@contextmanager
def unretried() -> Iterator[None]:
    """Send any error of the block past the SDK's retries, if there is someone to receive it."""
    try:
        yield
    except Exception as error:
        if _is_expected.get():
            raise _Carrier(error) from None
        raise


def receiving_errors(request: Callable[..., Any]) -> Callable[..., Any]:
    """Return a client's `request` method, changed to raise the errors that `unretried` sends."""

    @wraps(request)
    def plain(*arguments: Any, **options: Any) -> Any:
        with _receiving():
            return request(*arguments, **options)

    @wraps(request)
    async def asynchronous(*arguments: Any, **options: Any) -> Any:
        with _receiving():
            return await request(*arguments, **options)

    return asynchronous if inspect.iscoroutinefunction(inspect.unwrap(request)) else plain


@contextmanager
def _receiving() -> Iterator[None]:
    before = _is_expected.get()
    _is_expected.set(True)
    try:
        yield
    except _Carrier as carrier:
        raise carrier.error from carrier.error.__cause__
    finally:
        _is_expected.set(before)  # A token would fail if a dropped coroutine is closed elsewhere.
