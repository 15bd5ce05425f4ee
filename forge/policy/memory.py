"""Remembers the last good policy of a session or a run, so that git cannot take it away."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from forge.core.context import Context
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
