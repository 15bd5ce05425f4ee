"""Gives the doctor its kind of finding."""

from forge.hosts.install.setup import Finding

__all__ = ["Finding"]
