"""Finds the examples in the manual, and runs them."""

import os
import re
import subprocess


def blocks(text):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)


def run_console(block):
    """Each `$` line runs in one shell. `...` matches anything, and `# exit N` names a status."""
    steps = re.findall(r"(?ms)^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)", block)
    script = "".join(f"{command}\nprintf '\\1%s\\2' $?\n" for command, _ in steps)
    person = {"NAME": "Test", "EMAIL": "test@example.com"}
    env = {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
    done = subprocess.run(
        ["bash", "-c", script],
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    results = re.findall(r"(?s)(.*?)\x01(\d+)\x02", done.stdout)
    for (command, expected), (printed, status) in zip(steps, results, strict=True):
        assert status == (re.findall(r"# exit (\d)", command) or ["0"])[0], printed
        assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), printed, re.S), (
            printed
        )
