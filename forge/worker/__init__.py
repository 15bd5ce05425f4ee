"""The resident worker, which spares a hook the start of Python, and its thin client.

Every hook loads `client`, `channel` and `address`. So those import next to nothing:
not `os`, `typing`, `contextlib`, `re`, `json` or `socket`.
"""
