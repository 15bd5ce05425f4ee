"""Checks that enforcement is really on, and gives the fix wherever it is not."""
