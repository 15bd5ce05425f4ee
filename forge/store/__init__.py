"""Keeps spend, in the embedded store or on PostgreSQL, behind one interface."""
