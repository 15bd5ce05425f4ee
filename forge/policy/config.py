"""Reads the policy files of a budget, and sees that none lapses without a word."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core import system
from forge.core.context import Context
from forge.core.errors import PolicyError
from forge.core.names import MAX_POLICY_BYTES, PROJECT_FILE, apart, path_of, policy_file_name
from forge.core.text import printable, storable
from forge.core.verdict import BudgetKind
from forge.core.wording import POLICY_NAMES
from forge.policy.schema import Document, FileKind, parse_document


class GoodFile(NamedTuple):
    """A policy file as it was when it was last valid."""

    text: str
    #: Where git stood at the time.
    git_position: str


class PolicyMemory:
    """Stands in for a policy file that a checkout or a merge leaves missing or broken."""

    def __init__(
        self, files: Mapping[str, GoodFile], git_position: Callable[[], str], context: Context
    ) -> None:
        #: The last good version of each file, by its name.
        self.files = dict(files)
        self._git_position, self._context = git_position, context

    def had(self, name: str) -> bool:
        """Return whether the work in hand has been judged by a file."""
        return name in self.files

    def in_force(self, document: Document, kind: FileKind) -> Document:
        """Return a file as it was just read, or its last good version if that should stand in."""
        if document.values and not document.problems:
            self.files[document.name] = GoodFile(document.content.decode(), self._git_position())
            return document
        good = self.files.get(document.name)
        if not good:
            return document
        if document.problems:
            cause = document.problems[0]
        elif kind != "personal" and good.git_position != self._git_position():
            cause = f"{document.name} is missing from what is now checked out"
        else:  # Someone has deleted it. For a change's file, that is how an override is ended.
            if kind == "change":
                del self.files[document.name]
            return document
        self._context.note(
            f"warning: the last good policy stays in force, because {cause}", "policy"
        )
        return parse_document(good.text.encode(), document.name, kind)


#: Raises an `OSError` for a path that must not be read.
PathCheck = Callable[[Path], object]


class Settings(NamedTuple):
    """The values under `[settings]`, with their defaults."""

    timezone: tzinfo = UTC
    policy_dir: str = "policies"
    count_cache_reads: bool = True
    on_error: str = "block"
    actor: str = "os"


class Trusted(NamedTuple):
    """The policy files of a git ref, which are in force instead of those in the work tree."""

    ref: str
    #: Gives the content of a file, by its path from the project's root.
    content: Callable[[str], bytes | None]
    #: Why the ref cannot be read, if it cannot.
    problem: str | None = None

    def read(self, name: str, kind: FileKind) -> Document:
        """Return the valid part of one of the ref's files, and its problems."""
        shown_name, content = f"{printable(self.ref)}:{name}", self.content(name)
        if self.problem:
            return Document(shown_name, {}, (self.problem,), parsed=False)
        return parse_document(content, shown_name, kind) if content else Document(shown_name, {})


class Config(NamedTuple):
    """Holds forge.toml, which is the part of the policy that all changes share."""

    #: Where policy files are looked for: this worktree, then the main one.
    roots: Sequence[Path]
    document: Document
    settings: Settings
    #: Whose policy this is.
    kind: BudgetKind = "project"
    trusted: Trusted | None = None
    memory: PolicyMemory | None = None
    check_path: PathCheck = id
    #: The name of the policy that its `[prices]` come from, if that is another.
    prices_from: str = ""

    @property
    def has_settings(self) -> bool:
        """Whether forge.toml exists and holds anything valid."""
        return bool(self.document.values)

    @property
    def limits_changes(self) -> bool:
        """Whether single changes have ceilings, files and flags of their own."""
        return self.kind == "project"

    @property
    def spans_projects(self) -> bool:
        """Whether the budget counts the spend of all projects together."""
        return self.kind != "project"

    @property
    def judges_plans(self) -> bool:
        """Whether what a subscription covers is judged under `[plan]`, and not by dollars."""
        return "plan" in self.document.values

    def table(self, name: str) -> Mapping[str, Any]:
        """Return one table of forge.toml. A missing table is empty."""
        table: Mapping[str, Any] = self.document.values.get(name, {})
        return table

    def source(self, table: str) -> str:
        """Return the words that tell a person where a table is, such as "[daily] in forge.toml"."""
        return f"[{table}] in {self.document.name}"

    def under(self, organisation: "Config") -> "Config":
        """Return a project's policy as it applies in an organisation, whose totals it adds to."""
        own, theirs = self.settings, organisation.settings
        names_actors = organisation.table("actors") or "actor" in organisation.table("settings")
        settings = own._replace(
            count_cache_reads=theirs.count_cache_reads,
            actor=theirs.actor if names_actors else own.actor,
            on_error=own.on_error if theirs.on_error == "allow" else theirs.on_error,
        )
        values = {**self.document.values, "prices": organisation.table("prices")}
        return self._replace(
            document=self.document._replace(values=values),
            settings=settings,
            prices_from=organisation.document.name,
        )

    def own_file(self) -> Path:
        """Return the forge.toml that is in force, or the place where a new one goes."""
        return _locate(self.roots, PROJECT_FILE)

    def change_file(self, change: str) -> Path:
        """Return a change's policy file, or the place where a new one goes."""
        name = self._change_file_name(change)
        path = _locate(self.roots, name)
        if not os.path.lexists(path):  # A teammate's disk may have needed the other name.
            other = _locate(self.roots, self._name_apart(name))
            return other if os.path.lexists(other) else path
        return (
            _locate(self.roots, self._name_apart(name))
            if system.is_spelled_otherwise(path)
            else path
        )

    @staticmethod
    def _name_apart(name: str) -> str:
        folder, _, file = name.rpartition("/")
        return f"{folder}/{apart(file)}"

    def change_document(self, change: str) -> Document:
        """Return the change's policy file that is in force."""
        if not self.limits_changes:
            return Document("", {})
        if self.trusted:
            name = self._change_file_name(change)
            other = self._name_apart(name)
            is_apart = not self.trusted.content(name) and self.trusted.content(other)
            return self.trusted.read(other if is_apart else name, "change")
        document = self.read_change_file(self.change_file(change))
        return self.memory.in_force(document, "change") if self.memory else document

    def change_files(self) -> Iterator[Path]:
        """Yield the policy file of every change that has one, and each link that is refused."""
        seen = set()
        for root in self.roots:
            for path in self.policy_folder(root):
                name = os.path.relpath(path, root)
                is_wanted = path.suffix == ".toml" or (path.is_dir() and self._is_refused(path))
                if is_wanted and name not in seen and name != PROJECT_FILE:
                    seen.add(name)
                    yield path

    def policy_folder(self, root: Path) -> list[Path]:
        """Return all that is in one root's folder of policy files, or only it if it is refused."""
        folder = root / self.settings.policy_dir
        if self._is_refused(folder):
            return [folder]
        # Where the folder is the whole repository, other things than policies are linked too.
        return sorted(folder.rglob("*.toml" if folder == root else "*"))

    def _is_refused(self, path: Path) -> bool:
        try:
            self.check_path(path)
        except OSError:
            return True
        return False

    def read_change_file(self, path: Path) -> Document:
        """Return the valid part of a change's file, and its problems."""
        return read_document(path, display_name(path, self.roots[0]), "change", self.check_path)

    def _change_file_name(self, change: str) -> str:
        name = f"{self.settings.policy_dir}/{policy_file_name(change)}"
        # Going through UTF-8 gives the same file in every locale.
        return os.fsdecode(name.encode())


def load_config(
    roots: Sequence[Path],
    trusted: Trusted | None = None,
    memory: PolicyMemory | None = None,
    check_path: PathCheck = id,
) -> Config:
    """Read forge.toml. A broken file gives its valid part and its problems, and no error."""
    if trusted:
        document = trusted.read(PROJECT_FILE, "project")
    else:
        path = _locate(roots, PROJECT_FILE)
        document = read_document(path, display_name(path, roots[0]), "project", check_path)
        document = memory.in_force(document, "project") if memory else document
    return Config(
        roots, document, _settings(document), trusted=trusted, memory=memory, check_path=check_path
    )


def load_personal_config(path: Path, memory: PolicyMemory | None = None) -> Config:
    """Read the user's personal policy, in the same way as a project's."""
    document = read_document(path, storable(str(path)), "personal")
    document = memory.in_force(document, "personal") if memory else document
    return Config([path.parent], document, _settings(document), kind="personal", memory=memory)


def organisation_config(content: bytes, name: str = POLICY_NAMES["organisation"]) -> Config:
    """Return the organisation's policy, given what its store or a file holds."""
    document = parse_document(content, name, "organisation")
    return Config((), document, _settings(document), kind="organisation")


def notice_missing(config: Config, mark: Path, had_policy: bool, context: Context) -> list[str]:
    """Warn that a policy has gone or been emptied, and return the problems that stop work.

    A session or a run that began under the file is stopped, even if the file `mark`, which says
    that there has been a policy, has gone too. Anything else only gets the warning.
    """
    name, path = config.document.name, config.roots[0] / PROJECT_FILE
    if config.trusted:
        context.note(f"{name} is missing or empty, so it sets no ceiling", "policy")
        return []
    if config.kind == "personal" and os.path.lexists(path):
        context.note(
            f"{name} holds no settings, so your personal ceilings do not apply. Restore it, or "
            "delete it to do without a personal budget",
            "policy",
        )
    elif had_policy:
        context.note(
            "forge.toml is missing or empty here, so its ceilings do not apply. Restore it, or "
            f"merge it into this branch. To do without it, delete {mark}",
            "policy",
        )
    if not (config.memory and config.memory.had(name)):
        return []
    if mark.parent.exists():
        cause = f"{path} has gone or been emptied in mid-session"
    else:
        cause = f"all of Forge's files in {path.parent} have gone in mid-session"
    return [f"{cause}. Restore forge.toml, because a new session would have no ceiling"]


def refuse(problems: Sequence[str]) -> None:
    """Raise a `PolicyError` that names the first problem, if there is any."""
    if problems:
        more = f" ({len(problems) - 1} more: run forge policy check)" if problems[1:] else ""
        raise PolicyError(problems[0] + more)


def display_name(path: Path, root: Path) -> str:
    """Return a file's name as messages give it, relative to the root."""
    return storable(str(path).removeprefix(f"{root}{os.sep}").replace(os.sep, "/"))


def _locate(roots: Sequence[Path], name: str) -> Path:
    paths = [path_of(root, name) for root in roots]
    return next(filter(os.path.lexists, paths), paths[0]) if paths[1:] else paths[0]


def read_document(path: Path, name: str, kind: FileKind, check_path: PathCheck = id) -> Document:
    """Return the valid part of a policy file, and its problems."""
    try:
        check_path(path)
        content = files.read_bytes(path, MAX_POLICY_BYTES)
    except OSError as error:
        problem = f"{name} cannot be read ({error.strerror}). Repair or remove it"
        return Document(name, {}, (problem,), parsed=False)
    return parse_document(content, name, kind) if content else Document(name, {})


def _settings(document: Document) -> Settings:
    return Settings(**document.values.get("settings", {}))
