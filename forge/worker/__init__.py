"""The resident worker, which spares a hook the start of Python, and its thin client.

Every hook loads `client`, `channel`, `address` and `processes`. So those import only what the
interpreter has already loaded: not `typing`, `contextlib`, `re`, `json` or `socket`.
"""
