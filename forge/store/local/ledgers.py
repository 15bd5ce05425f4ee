"""Each change's four-key YAML file."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from forge import files
from forge.core import system
from forge.core.amounts import MAX_TOTAL, parse_count
from forge.core.errors import DamagedLedgerError, InputError
from forge.core.names import apart, folder_name, path_of
from forge.core.spend import MEASURES, Spend
from forge.core.text import change_flag, shown

MAX_LEDGER_BYTES = 16 * 1024
_MAX_BRACKETS = 32
_PARSERS = {**{measure.name: measure.parse for measure in MEASURES}, "records": parse_count}
_KEYS = tuple(_PARSERS)


class Ledgers:
    """Reads and writes the ledger files."""

    def __init__(
        self,
        folder: Path,
        written: Callable[[Path], object] = id,
        others: Callable[[], Iterable[Path]] = tuple,
    ) -> None:
        """`written` is told of each new file. A missing ledger is looked for in `others`."""
        self.folder, self._written, self._others = folder, written, others

    def path(self, change: str) -> Path:
        """Return where a change's ledger is kept."""
        name = folder_name(change)
        is_taken = system.is_spelled_otherwise(path_of(self.folder, name))
        return path_of(self.folder, apart(name) if is_taken else name, "budget.yaml")

    def changes(self) -> list[str]:
        """Return the changes that have a ledger file, except those with shortened names."""
        names = [
            name
            for name in _names_in(self.folder)
            if os.path.exists(self.folder / name / "budget.yaml")
        ]
        return sorted(unquote(name) for name in names if folder_name(unquote(name)) == name)

    def read(self, change: str) -> Spend | None:
        """Return the totals in a change's ledger file, or None if it has none."""
        if not change:  # No change has this name. A reader gives it when it wants only sums.
            return None
        path = self.path(change)
        try:
            content = files.read_bytes(path, MAX_LEDGER_BYTES)
            if content is not None:
                return _parse(content)
            found = (Ledgers(folder).read(change) for folder in self._others())
            return next((spend for spend in found if spend is not None), None)
        except (OSError, InputError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise DamagedLedgerError(
                f"{path} is damaged ({reason}), and no history can replace it. Correct it, "
                f"or start from zero with: forge budget reset {change_flag(change)}"
            ) from None

    def holds(self, change: str, spend: Spend) -> bool:
        """Return whether a change's ledger file has exactly these totals."""
        try:
            # The usual case needs no YAML parser, which takes 15 ms to import.
            if files.read_bytes(self.path(change), MAX_LEDGER_BYTES) == _render(spend):
                return True
            return self.read(change) == spend
        except (OSError, DamagedLedgerError):
            return False

    def write(self, change: str, spend: Spend, *, sync: bool = True) -> None:
        """Replace a change's ledger file atomically."""
        path = self.path(change)
        try:
            files.replace(path, _render(spend), sync=sync)
        except FileNotFoundError:
            files.make_folder(path.parent)
            files.replace(path, _render(spend), sync=sync)
        self._written(path)

    def write_copy(self, change: str, spend: Spend) -> None:
        """Overwrite a ledger in place. That is faster, and safe when a server has the totals."""
        content = _render(spend)
        with suppress(FileNotFoundError), open(self.path(change), "r+b", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == len(content):
                files.write_all(file, content)
                return
        self.write(change, spend, sync=False)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _render(spend: Spend) -> bytes:
    values = [*(measure.format(measure.of(spend)) for measure in MEASURES), spend.records]
    return "".join(f"{key}: {value}\n" for key, value in zip(_KEYS, values, strict=True)).encode()


def _parse(content: bytes) -> Spend:
    import yaml

    if content.count(b"[") + content.count(b"{") > _MAX_BRACKETS:  # PyYAML would take seconds
        raise InputError("it is nested, and should hold four plain numbers")
    try:
        # Nodes keep numbers as text and show repeated keys; `safe_load` does neither.
        document = yaml.compose(content, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if not isinstance(document, yaml.MappingNode):
        raise InputError(f"it should hold the keys {', '.join(_KEYS)}")
    values: dict[str, int] = {}
    for key_node, value_node in document.value:
        key = key_node.value.lower() if isinstance(key_node, yaml.ScalarNode) else "?"
        if key not in _KEYS or key in values:
            raise InputError(f"{'repeated' if key in values else 'unknown'} key {shown(key)}")
        values[key] = _PARSERS[key](value_node.value, key, MAX_TOTAL)
    if missing := [key for key in _KEYS if key not in values]:
        raise InputError(f"missing {', '.join(missing)}")
    return Spend(*(values[key] for key in _KEYS))
