"""Reads the token counts in responses and logs. No module here imports an SDK."""
