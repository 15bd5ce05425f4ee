"""The Python API. It runs the same code as the command line."""

from forge.api.budget import Budget
from forge.api.holds import Hold
from forge.api.verdicts import BudgetExceeded, Ceiling, Remaining, UnmeteredWarning, Verdict

__all__ = [
    "Budget",
    "BudgetExceeded",
    "Ceiling",
    "Hold",
    "Remaining",
    "UnmeteredWarning",
    "Verdict",
]
