"""Tells an import which project each logged session worked in."""

import os
from pathlib import Path

from forge.core.context import Context
from forge.hosts.usage import Logged
from forge.project.roots import project_around


class SessionFolders:
    """Places each session by the first folder that its log names."""

    def __init__(self, context: Context) -> None:
        # Only the place matters here, so no policy is read from a ref.
        env = {name: value for name, value in context.env.items() if name != "FORGE_POLICY_REF"}
        self._context = context._replace(env=env)
        self._by_session: dict[str, Path] = {}
        self._by_folder: dict[str, Path] = {}

    def root_of(self, item: Logged) -> Path | None:
        """Return the main root of the project that an item's session worked in, if it is known."""
        session, folder = str(item.session), item.folder
        if item.session and session in self._by_session:
            return self._by_session[session]
        if not (isinstance(folder, str) and os.path.isabs(folder) and "\0" not in folder):
            return None
        if folder not in self._by_folder:
            try:
                root = project_around(Path(os.path.realpath(folder)), self._context).main_root
            except (OSError, ValueError):  # The log may come from another machine or user.
                root = Path(folder)
            self._by_folder[folder] = root
        self._by_session[session] = self._by_folder[folder]
        return self._by_folder[folder]
