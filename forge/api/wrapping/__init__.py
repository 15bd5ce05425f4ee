"""Meters the requests of an SDK client at its HTTP layer. No module here imports an SDK."""
