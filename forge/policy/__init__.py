"""Reads policy files, variables and flags, and resolves them into one `Policy`."""
