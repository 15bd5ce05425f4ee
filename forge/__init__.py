"""Spend ceilings for AI coding agents. The names in `__all__` are the whole public API."""

from forge.version import __version__ as __version__

TYPE_CHECKING = False  # Importing it from `typing` would slow every hook by half.

if TYPE_CHECKING:
    from forge.api.budget import Budget
    from forge.api.holds import Hold
    from forge.api.verdicts import BudgetExceeded, Ceiling, Remaining, UnmeteredWarning, Verdict
    from forge.core.errors import ForgeError, InputError, PolicyError, StoreError

__all__ = [
    "Budget",
    "BudgetExceeded",
    "Ceiling",
    "ForgeError",
    "Hold",
    "InputError",
    "PolicyError",
    "Remaining",
    "StoreError",
    "UnmeteredWarning",
    "Verdict",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # The API is loaded on demand, because every command imports this package.
        if name not in __all__:
            raise AttributeError(f"module 'forge' has no attribute {name!r}")
        from forge.api import budget, holds, verdicts
        from forge.core import errors

        return (vars(budget) | vars(holds) | vars(verdicts) | vars(errors))[name]
