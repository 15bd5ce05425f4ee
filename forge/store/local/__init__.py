"""The embedded store, which keeps a budget in a folder on this machine."""
