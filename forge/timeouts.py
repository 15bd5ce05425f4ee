"""The time limits that depend on one another, in seconds, and the way to poll within one.

The thin client loads this for every hook. So it imports only `time`, which is built into Python.
"""

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Value = TypeVar("Value")

#: Hosts are told to give up on a hook after this long. The next three together must fit in it.
HOST_HOOK_SECONDS = 10
#: A hook's deadline. With start-up, a host has its answer within five seconds.
HOOK_SECONDS = 3.6
#: On a busy machine a hook may take this much longer.
BUSY_EXTRA_SECONDS = 4.4
#: The client waits this long past a deadline, since a hook still sends its reply.
CLIENT_GRACE_SECONDS = 0.6

#: The client waits this long for a worker to start, and then this long for its greeting.
#: Both come out of the hook's time, and must leave it enough to do the work itself.
WORKER_START_SECONDS = 2.0
WORKER_GREETING_SECONDS = 1.0
#: A worker that is ending gives its calls as long as any hook can take.
WORKER_FINISH_SECONDS = HOST_HOOK_SECONDS
#: `forge worker start` and `forge worker stop` wait this long, which allows for that ending.
WORKER_CONTROL_SECONDS = 2 * WORKER_FINISH_SECONDS

#: A call with no deadline waits this long for a store's lock. The next two must outlast it.
LOCK_SECONDS = 20.0
#: The client and the worker wait this long for each other in a call with no deadline.
COMMAND_SECONDS = 30.0
#: A caller of the Python API waits this long for its turn in the background, and for its job.
BACKGROUND_SECONDS = 45.0


def wait_until(condition: "Callable[[], Value]", seconds: float, pause: float = 0.02) -> "Value":
    """Poll a condition. Return its first true value, or its false one once the time is up."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < give_up_at:
        time.sleep(pause)
    return value
