"""Answers the hooks of live agents."""
