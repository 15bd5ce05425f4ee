"""Runs a command under the budget, and ends it when a ceiling is crossed."""
