"""Lets a library import a module without loading it, until something in that module is used."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class _StandIn(ModuleType):
    """Passes each use on to the real module. `LazyLoader` would load that at `import`."""

    def __getattr__(self, name: str) -> object:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def postponed(*names: str) -> Iterator[None]:
    """Give the block's imports stand-ins for some modules, unless another thread could get one."""
    is_alone = threading.active_count() == 1
    stand_ins = [_StandIn(name) for name in names if is_alone and name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        yield
    finally:
        for each in stand_ins:
            each.withdraw()
