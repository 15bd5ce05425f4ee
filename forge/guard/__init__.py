"""Refuses an agent's plain attempts to lift its own budget. It is a fence, not a sandbox."""

from forge.guard.check import refusal
from forge.guard.paths import Protected

__all__ = ["Protected", "refusal"]
