"""Turns the ids of sessions and the roots of projects into what people call them, and back."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from forge.core.errors import InputError
from forge.core.scopes import BY_USE, Span
from forge.core.text import shown
from forge.store.base import Store
from forge.store.tables import SESSIONS, Select

_MOST_MATCHES = 10


class ProjectNames:
    """Names each project by its folder, and by as many folders above as tell it from the others."""

    def __init__(self, store: Store) -> None:
        roots: dict[str | None, set[str]] = defaultdict(set)
        for each in store.sums(Span(BY_USE), by_period=False):
            roots[each.labels["project"]].add(each.labels["root"] or "")
        self._longer: dict[tuple[str | None, str], str] = {}
        for name, own in roots.items():
            if len(known := own - {""}) > 1:
                self._longer |= {(name, root): _own_ending(root, known) for root in known}
        self._all = {self.of({"project": n, "root": root}) for n in roots for root in roots[n]}

    def of(self, labels: Mapping[str, Any]) -> str | None:
        """Return the name of the project that some spend belongs to."""
        name: str | None = labels.get("project")
        return self._longer.get((name, labels.get("root", "")), name)

    def chosen(self, typed: str) -> str:
        """Return the project that `--project` names."""
        matches = [name for name in self._all if name and name.endswith(f"/{typed}")]
        return typed if typed in self._all else _only_match("--project", typed, matches)


class SessionFacts(NamedTuple):
    """What tells a person which session an id stands for."""

    #: When it first spent.
    started: str | None = None
    project: str | None = None
    #: The change that it last spent on.
    change: str | None = None


def session_facts(store: Store, projects: Mapping[str, str | None]) -> dict[str, SessionFacts]:
    """Return the facts about some sessions, given the project of each."""
    (rows,) = store.select(Select(SESSIONS, [*projects])) if projects else ({},)
    return {
        session: SessionFacts(first_spent, projects[session], change)
        for (session,), (_, change, _, first_spent) in rows.items()
    }


def whole_session(store: Store, typed: str) -> str:
    """Return the id that begins with what `--session` gave. A whole id always stands for itself."""
    (rows,) = store.select(Select(SESSIONS, between=("session", typed, f"{typed}\U0010ffff")))
    matches = [session for (session,) in rows]
    return typed if typed in matches else _only_match("--session", typed, matches)


def _only_match(flag: str, typed: str, matches: Collection[str]) -> str:
    if len(matches) > 1:
        listed = ", ".join(map(shown, sorted(matches)[:_MOST_MATCHES]))
        more = f" and {len(matches) - _MOST_MATCHES} more" if len(matches) > _MOST_MATCHES else ""
        raise InputError(f"{flag} {shown(typed)} matches {listed}{more}. Give one of them")
    return next(iter(matches), typed)


def _own_ending(root: str, roots: Collection[str]) -> str:
    parts, others = PurePath(root).parts, [PurePath(each).parts for each in roots if each != root]
    endings = (parts[-length:] for length in range(2, len(parts)))
    own = (end for end in endings if all(other[-len(end) :] != end for other in others))
    return PurePath(*next(own, parts)).as_posix()
