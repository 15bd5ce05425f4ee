"""Runs a host's terminal UI under tmux, inside the rig, as a stopped person would use it.

It waits for a stop, runs the command that the stop gives, and waits for the next one.
"""

import json
import re
import subprocess
import sys
import time

TMUX = ["tmux", "-u", "-L", "rig"]


def screen_with(pattern):
    for _ in range(600):
        shown = subprocess.check_output([*TMUX, "capture-pane", "-p", "-S", "-200"], text=True)
        if re.search(pattern, shown):
            time.sleep(1.5)  # The turn ends just after its stop is drawn.
            return subprocess.check_output([*TMUX, "capture-pane", "-p", "-S", "-200"], text=True)
        time.sleep(0.1)
    sys.exit(f"{pattern} never appeared on:\n{shown}")


def type_in(*pieces):
    for piece in (*pieces, "Enter"):
        subprocess.run([*TMUX, "send-keys", piece], check=True)
        time.sleep(0.4)


host, *arguments = sys.argv[1:]
subprocess.run([*TMUX, "new-session", "-d", "-x", "120", "-y", "50", host, *arguments], check=True)
stopped = screen_with(r"forge grant --usd \d+")
command = re.search(r"forge grant --usd [\d.]+", stopped)[0]
if host == "claude":
    type_in("!", "echo a command")
    screen_with(r"(?s)a command.*BUDGET EXCEEDED")
    type_in("!", f"{command} && forge status --json > ../status.json")
else:
    subprocess.run(f"{command} >&2 && forge status --json > ../status.json", shell=True, check=True)
    type_in("go on")
later = screen_with(r"BUDGET EXCEEDED.* of \$(?!50\.00|60\.00)\d")
print(json.dumps({"stopped": stopped, "command": command, "later": later}))
subprocess.run([*TMUX, "kill-server"], check=True)
