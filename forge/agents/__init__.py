"""Live agents: hooks, log import, supervised runs, installation and the doctor."""
