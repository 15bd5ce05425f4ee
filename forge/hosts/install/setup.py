"""The terms in which a host describes how Forge is installed into it."""

import hashlib
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from forge import files
from forge.core import system
from forge.core.context import Context
from forge.core.errors import InputError, describe
from forge.hosts.base import Host
from forge.hosts.install.settings import Settings
from forge.hosts.managed import managed_hook_file
from forge.project.git import find_worktree
from forge.project.roots import Project
from forge.project.user import state_folder

Version = tuple[int, ...]
#: The scopes that belong to no project.
MACHINE_SCOPES = ("user", "managed")
_PROGRAM_SECONDS = 20


class Finding(NamedTuple):
    """One thing that the doctor has checked, with the fix if it is not in order."""

    level: Literal["ok", "warning", "failure"]
    text: str
    fix: str = ""


class FileEdit(NamedTuple):
    """A change to one file. It is planned first, so that `--dry-run` can show it."""

    path: Path
    #: With None, the file is deleted.
    content: str | None

    def apply(self) -> None:
        """Write or delete the file."""
        if self.content is None:
            self.path.unlink()
        else:
            files.replace_users_file(self.path, self.content)


class Memo(FileEdit):
    """A change to what Forge remembers about an installation. It is not shown to the person."""

    def apply(self) -> None:
        """Write or delete the memo, if that can be done. The hooks work without it."""
        with suppress(OSError):
            super().apply()


class EmptyFolder(Memo):
    """Removes a folder that Forge made, unless something else has come to be in it."""

    def apply(self) -> None:
        """Remove the folder if it is empty."""
        with suppress(OSError):
            self.path.rmdir()


class Site:
    """Says where one host keeps Forge's hooks, for one project and its user."""

    def __init__(self, host: Host, project: Project, context: Context) -> None:
        self.host, self.project, self.context = host, project, context
        #: The file of each scope. The first is the default.
        self.paths = dict(host.hook_files(project, context))
        if managed := managed_hook_file(host.name, context):
            self.paths["managed"] = managed

    @cached_property
    def version(self) -> Version:
        """The version of the host that the caller's shell would start, or nothing if unknown."""
        done = self.run([self.host.name, "--version"])
        found = re.search(r"(\d+)\.(\d+)\.(\d+)", done.stdout)
        return tuple(map(int, found.groups())) if found else ()

    def run(
        self, words: Sequence[str], given: str = "", folder: str = os.sep, **variables: str
    ) -> subprocess.CompletedProcess[str]:
        """Run a program away from the project, since one may load code from its folder."""
        try:
            return subprocess.run(
                [system.to_start(words[0], self.context.env), *words[1:]],
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_PROGRAM_SECONDS,
                env={**self.context.env, **variables},
                cwd=folder,
            )
        except OSError as error:
            return subprocess.CompletedProcess(words, 1, "", describe(error))
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(words, 1, "", "it gave no answer in time")

    def remembers(self, scope: str) -> bool:
        """Return whether Forge installed a scope's hooks here, and has not removed them."""
        return os.path.exists(self.memo_path(scope))

    def has_machine_hooks(self, loaded: Mapping[Path, "Installed"]) -> bool:
        """Return whether the user's or the managed file has hooks, which load in every folder."""
        return any(loaded[self.paths[s]].commands for s in MACHINE_SCOPES if s in self.paths)

    def only_managed_hooks(self, cause: str) -> Finding:
        """Return the finding for a setting that leaves the host none but managed hooks."""
        text = f"{cause}, so {self.host.title} runs only managed hooks"
        fix = f"have an administrator run: forge hooks install {self.host.name} --scope managed"
        return Finding("failure", text, fix)

    def memo_path(self, scope: str, topic: str = "installed") -> Path:
        """Return the file that remembers something about a scope, out of reach of `git clean`."""
        path = self.paths[scope]
        worktree = None if path == self.paths["user"] else find_worktree(path.parent)
        if scope == "managed":  # It holds for every user, and sudo must write in nobody's home.
            folder = path.parent
        elif worktree:
            folder, path = worktree.git_dir / "forge-budget-hooks", path.relative_to(worktree.top)
        else:
            folder = state_folder(self.context) / "installed-hooks"
        digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        return folder / f"{self.host.name}-{digest}.{topic}"


class Choices(NamedTuple):
    """What a person has asked `install` or `uninstall` for."""

    scope: str
    #: The folder of the policy files, which a host's permission rules protect.
    policy_dir: str
    strict: bool = False
    status_line: bool = False


class Installed(NamedTuple):
    """What one file holds of Forge, and how that differs from what `install` would write."""

    commands: Sequence[str] = ()
    #: The events that it has no hook for, each with whether a hook there can stop an agent.
    missing: Mapping[str, bool] = {}
    faults: Sequence[Finding] = ()
    #: All that the file sets, if it is a person's own settings.
    settings: Settings = {}  # noqa: RUF012


class Editor(ABC):
    """Reads and changes one kind of file from which hosts load hooks."""

    #: The setting that holds the status line, if Forge can fill it.
    status_line_key = ""

    @abstractmethod
    def read(self, site: Site, path: Path) -> Installed:
        """Return what a file holds of Forge. If it cannot be read, that is one of its faults."""

    @abstractmethod
    def plan_install(self, site: Site, choices: Choices) -> list[FileEdit]:
        """Return the edits that are still needed to install the hooks."""

    @abstractmethod
    def plan_uninstall(self, site: Site, choices: Choices) -> list[FileEdit]:
        """Return the edits that take Forge out, and keep everything else."""

    def may_set_status_line(self, site: Site, paths: Iterable[Path]) -> bool:
        """Return whether none of these files has a status line of the person's. Say so if not."""
        raise InputError(
            f"Forge can set a status line only in Claude Code, and not in {site.host.title}. "
            "Leave out --statusline"
        )


class Setup(NamedTuple):
    """Describes how Forge gets into one host, and what can keep it out."""

    editor: Editor
    #: The files, besides the user's, that the host loads hooks from when it starts in a folder.
    loaded_from: Callable[[Path], Sequence[Path]]
    #: When the host does not load the hooks of a scope other than the user's, given that scope.
    misses: Callable[[Project, str], str]
    #: What the person must know or do after installing.
    next_steps: Sequence[str]
    #: Checks trust and the host's switches, given the files that it loads here.
    inspect: Callable[[Site, Mapping[Path, Installed]], Iterable[Finding]]
    #: The oldest version that is known to obey Forge, and the command that updates the host.
    tested_version: Version
    update: str
    #: Says what is known to be wrong with a version, in words that follow its number.
    version_fault: Callable[[Version], Finding | None] = lambda version: None
    #: Says why the host would skip the hooks in one of the files that it loads here.
    skips: Callable[[Site, Mapping[Path, Installed], Path], Finding | None] = lambda *_: None
    #: The administrator's files, besides the one that Forge writes, that may hold hooks.
    managed_files: Callable[[], Sequence[Path]] = lambda: ()
    #: The shell in which the host runs a hook, with the option that takes the command.
    #: Forge's own plugins use none on Windows.
    shell: Callable[[Context], list[str]] = lambda _: [] if system.IS_WINDOWS else ["/bin/sh", "-c"]
    #: Files of Forge's own in the user's folder, which serve the hooks of all that user's scopes.
    shared_files: Callable[[Context], Mapping[Path, str]] = lambda context: {}
    #: What is lost without them.
    without_shared_files: str = ""
