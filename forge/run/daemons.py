"""Keeps a run's hosts out of the daemons that they would share with other sessions.

A daemon's hooks have the daemon's environment. So one that was up before the run would not know
its ceilings, and one that the run started would hold them against every later session.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from forge.core.context import Context
from forge.hosts.install.diagnosis import find_program
from forge.hosts.launching import LAUNCHES

_STAND_IN = """\
#!/bin/sh
for word; do [ "$word" = {flag} ] && exec {program} "$@"; done
case $(cd / && {program} --help 2>&1 </dev/null) in *{flag}*) exec {program} {flag} "$@";; esac
exec {program} "$@"
"""


def without_daemons(
    command: Sequence[str], env: Mapping[str, str], folder: Path, context: Context
) -> tuple[list[str], dict[str, str]]:
    """Return a command and its environment, changed so that no host in it shares a daemon.

    A host that needs a flag gets a stand-in in `folder`, which a script finds on the PATH too.
    """
    first, *arguments = command
    start, changed = [first], dict(env)
    for name, launch in LAUNCHES.items():
        changed = {**launch.alone, **changed}
        is_command = os.path.basename(first) == name
        program = launch.alone_flag and find_program(first if is_command else name, context)
        if program and os.name == "posix":
            quoted, stand_in = shlex.quote(os.path.abspath(program)), folder / name
            stand_in.write_bytes(
                os.fsencode(_STAND_IN.format(program=quoted, flag=launch.alone_flag))
            )
            stand_in.chmod(0o700)
            changed["PATH"] = os.pathsep.join([str(folder), env.get("PATH", os.defpath)])
            start = ["/bin/sh", str(stand_in)] if is_command else start
    return [*start, *arguments], changed
