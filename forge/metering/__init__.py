"""Holds, estimates and records a program's requests. It knows no SDK and no transport."""
