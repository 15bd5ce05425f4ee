"""Counts the logs that agents have already left."""
