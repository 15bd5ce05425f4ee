"""Holds one reader for each kind of object that `record_usage` accepts. None imports an SDK."""
