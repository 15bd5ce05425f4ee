"""Answers the hooks of live agents, and imports the logs that agents have left."""
