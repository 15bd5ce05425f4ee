"""Shell commands that make the home folder unwritable. Run them in a mount namespace."""

import pytest

READ_ONLY = 'mount --bind -o ro "$HOME" "$HOME"'
#: Moves the home folder's content to a small disk, and fills that.
FULL = (
    'cp -a "$HOME" ../copy; mount -t tmpfs -o size=1m none "$HOME"; cp -a ../copy/. "$HOME"\n'
    'cat /dev/zero > "$HOME/filler" 2> /dev/null'
)
FAULTS = pytest.mark.parametrize("fault", [FULL, READ_ONLY], ids=["full", "read-only"])
