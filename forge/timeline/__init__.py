"""Writes events with structlog, reads them back, and passes them on to stderr and a webhook."""
