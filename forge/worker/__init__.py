"""The resident worker, which spares a hook the start of Python, and its thin client.

Every hook loads `client`, `channel`, `address` and `system`. So those import next to
nothing: not `os`, `typing`, `contextlib`, `re`, `json` or `socket`.
"""
