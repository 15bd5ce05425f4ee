"""Shows spend to people and programs: tables, CSV, JSON, metrics and HTML."""
