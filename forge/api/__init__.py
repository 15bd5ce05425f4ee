"""The Python API. It runs the same code as the command line."""
