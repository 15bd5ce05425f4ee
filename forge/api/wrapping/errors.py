"""Gets Forge's errors past an SDK that would retry them and report a connection error."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

Translation = Callable[[Exception], Exception]


def unretried(sdk: str | None) -> Translation:
    """Return the function that gives an error the form in which this SDK lets it through.

    Anthropic's SDK and older ones of OpenAI catch every error of their HTTP client except their
    own, so for them the error is made one of their own as well.
    """
    if sdk == "anthropic":
        return partial(_also_of_type, sys.modules[sdk].AnthropicError)
    if sdk == "openai" and not hasattr(sys.modules["openai._base_client"], "request_exceptions"):
        return partial(_also_of_type, sys.modules[sdk].OpenAIError)
    return lambda error: error


def _also_of_type(base: type, error: Exception) -> Exception:
    own: type = type(error)
    both = Exception.__new__(_joined(own, base))
    both.args = error.args
    vars(both).update(vars(error))
    return both.with_traceback(error.__traceback__)


@cache
def _joined(own: type, base: type) -> type[Exception]:
    def as_own(error: Exception) -> tuple[Any, ...]:
        return own, error.args, vars(error)  # Another process could not import the joined class.

    return type(own.__name__, (own, base), {"__module__": own.__module__, "__reduce__": as_own})
