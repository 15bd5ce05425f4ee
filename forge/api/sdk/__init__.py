"""Puts the meter into an SDK's client, at its HTTP layer. No module here imports an SDK."""
