"""Puts Forge into a host's settings, takes it out, and checks that the host will obey it."""
