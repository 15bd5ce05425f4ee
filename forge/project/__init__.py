"""Finds the project that a call belongs to, its current change, and the user's own folders."""
