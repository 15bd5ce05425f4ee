"""Finds the budgets that apply to a call: a project's, its organisation's and a person's."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from forge import files
from forge.budget.budgets import (
    EMBEDDED,
    Budgets,
    OpenBudget,
    OrganisationBudget,
    StoreChoice,
    project_key,
    settings_copy,
)
from forge.core.context import Context
from forge.core.errors import InputError, StoreError
from forge.core.names import path_of
from forge.core.text import checksum, storable
from forge.policy.config import (
    Config,
    GoodFile,
    PolicyMemory,
    Trusted,
    load_config,
    load_personal_config,
    organisation_config,
)
from forge.policy.schema import Document
from forge.project.roots import Project
from forge.project.supplied import check_policy_path, supplied_state
from forge.project.user import (
    personal_policy_path,
    sandbox_folder,
    state_folder,
)
from forge.store.local.folder import Folder
from forge.store.outbox import Outbox

if TYPE_CHECKING:
    from forge.project.refs import RefFiles

_NEEDS_DRIVER = (
    "needs the extra forge-budget[postgres]. In your clone of Forge, run: "
    "pip install '.[postgres]' (or: pipx inject forge-budget 'psycopg[binary]')"
)


def open_budgets(project: Project, context: Context, memory: PolicyMemory | None = None) -> Budgets:
    """Return a project's budget, with its organisation's and the personal one if they exist."""
    personal, own = open_personal(project, context, memory), open_project(project, context, memory)
    shared = (own, *_open_organisation_of(own))
    if not personal:
        return Budgets(shared)
    # Each user of a folder has a personal budget of their own.
    user = checksum(str(personal.folder.path))
    personal.outboxes.append(Outbox(own.folder, f"outbox/for-{user}"))
    return Budgets((*shared, personal))


def _open_organisation_of(member: OpenBudget) -> list[OpenBudget]:
    """Ask a project's server for the organisation's policy, and put the project under it."""
    url, context, content = member.shared_url, member.context, None
    if not url:
        return []
    from forge.store.postgres.organisation import OrganisationStore
    from forge.store.postgres.server import Server

    try:
        stored = OrganisationStore(Server(url, "", context)).policy()
        content = stored.text.encode() if stored else None
    except StoreError as error:
        member.outage = error  # Nothing may be stored past a policy that could not be read.
        with suppress(OSError, StoreError):
            content = files.read_bytes(settings_copy(url, context), 4096)
    if not content:
        return []
    config = organisation_config(content)
    member.config = member.config.under(config)
    store = OrganisationStore(member.shared_store.server, member.shared_store)
    budget = OrganisationBudget(member.project, member.folder, config, store, url)
    budget.member = member
    return [budget]


def require_organisation(project: Project, context: Context) -> OrganisationBudget:
    """Return the organisation's budget from any folder, whether or not it has a policy."""
    url = context.env.get("FORGE_STORE_URL", "").strip()
    if not url:
        raise InputError("an organisation is a PostgreSQL database. Name it in FORGE_STORE_URL")
    if not _has_driver():
        raise InputError(f"an organisation {_NEEDS_DRIVER}")
    from forge.store.postgres.organisation import OrganisationStore
    from forge.store.postgres.server import Server

    store = OrganisationStore(Server(url, "", context))
    stored = store.policy()
    config = organisation_config(stored.text.encode() if stored else b"")
    return OrganisationBudget(project, Folder(state_folder(context), context), config, store, url)


def open_project(
    project: Project, context: Context, memory: PolicyMemory | None = None
) -> OpenBudget:
    """Return a project's own budget. `memory` has the last good policy of a session or a run."""
    config = project_config(project, context, memory)
    aside = None if config.has_settings else _place_aside(project, context)
    is_aside = aside and os.path.isdir(aside) and not project.uses_forge(context)
    folder = Folder(aside, context) if aside and is_aside else project_folder(project, context)
    budget = OpenBudget(project, config, folder, choose_store(config.document, context))
    budget.outboxes.append(outbox_for_project(budget.project_key, context))
    return budget


def open_personal(
    project: Project, context: Context, memory: PolicyMemory | None = None
) -> OpenBudget | None:
    """Return the user's personal budget, or None if they have no personal policy."""
    path = personal_policy_path(context)
    had_one = memory and memory.had(storable(str(path)))
    if os.path.lexists(path) or had_one or _may_be_hidden(path, context):
        config = load_personal_config(path, memory)
        budget = OpenBudget(project, config, Folder(state_folder(context), context))
        if refuge := sandbox_folder(context):
            budget.outboxes.append(Outbox(Folder(refuge, context)))
            budget.is_shut_out = not _may_write_in(budget.folder.path)
        return budget
    return None


def _may_write_in(folder: Path) -> bool:
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


def _may_be_hidden(path: Path, context: Context) -> bool:
    """Return whether a personal policy seems to be there, behind a broken link or a closed folder.

    Many containers have a home folder that cannot be read, so there must be some sign of a policy.
    """
    signs = path.parent, path_of(state_folder(context), "timeline")
    return any(map(os.path.lexists, signs)) and files.is_out_of_reach(path)


def require_personal(project: Project, context: Context) -> OpenBudget:
    """Return the personal budget, for a command that was given `--global`."""
    personal = open_personal(project, context)
    if not personal:
        raise InputError(
            f"you have no personal budget, because {personal_policy_path(context)} does not "
            "exist. Create it with: forge init --global"
        )
    return personal


def policy_memory(
    project: Project, context: Context, files: Mapping[str, GoodFile] | None = None
) -> PolicyMemory:
    """Return the memory of a session or a run, given the good policy files that it has seen."""
    worktree = project.worktree
    return PolicyMemory(files or {}, worktree.position if worktree else str, context)


def project_folder(project: Project, context: Context) -> Folder:
    """Return where a project keeps its spend. That is `.forge/`, unless it came with a clone."""
    supplied, place = supplied_state(project.state_dir, context), project.backup(context)
    refuge = (
        place.path if place else path_of(state_folder(context), "projects", project_key(project))
    )
    on_lock = place.remember if place else None
    if not supplied.foreign:
        return Folder(
            supplied.path,
            context,
            backup=refuge if place or os.path.isdir(refuge) else None,
            former=project.former_state_dir,
            committed_ledgers=supplied.ledgers,
            on_lock=on_lock,
        )
    context.note(supplied.advice(refuge))
    has_plain_ledgers = not any(name.lower().startswith("changes") for name in supplied.foreign)
    return Folder(
        refuge,
        context,
        former=supplied.path if has_plain_ledgers and supplied.is_own(".") else None,
        earlier_timeline=list(supplied.own_files("timeline/????-??.jsonl")),
        committed_ledgers=supplied.ledgers,
        on_lock=on_lock,
    )


def keep_spend_aside(project: Project, context: Context) -> None:
    """Have a folder that is no project keep its spend with the user's files, and so stay none."""
    if not (context.env.get("FORGE_ROOT") or project.uses_forge(context)):
        with suppress(OSError):  # The spend must be kept somewhere, so it then goes to `.forge/`.
            files.make_private(state_folder(context))
            files.make_folder(_place_aside(project, context))


def _place_aside(project: Project, context: Context) -> Path:
    return path_of(state_folder(context), "runs", project_key(project))


def project_config(
    project: Project, context: Context, memory: PolicyMemory | None = None
) -> Config:
    """Read a project's forge.toml, from the trusted ref if there is one."""
    ref, check = project.trusted, partial(check_policy_path, context=context)
    if not ref:
        return load_config(project.policy_roots, memory=memory, check_path=check)
    return load_config(project.policy_roots, trusted_files(project, ref), check_path=check)


def trusted_files(project: Project, ref: "RefFiles") -> Trusted:
    """Return a git ref's policy files, as seen from a project's root."""

    def content(name: str) -> bytes | None:
        return ref.content(posixpath.normpath(f"{project.inside.as_posix()}/{name}"))

    return Trusted(ref.ref, content, ref.problem)


def outbox_for_project(key: str, context: Context) -> Outbox:
    """Return where the personal budget leaves the writes that a project has yet to receive."""
    return Outbox(Folder(state_folder(context), context), f"for-projects/{key}")


def choose_store(document: Document, context: Context) -> StoreChoice:
    """Return the store that forge.toml and `FORGE_STORE_URL` ask for."""
    url, table = context.env.get("FORGE_STORE_URL", "").strip(), document.values.get("store")
    if table is None:
        # A broken file may have been meant to name the shared store.
        return StoreChoice(problems=document.problems if url else ())
    if "project" not in table:
        problem = f'{document.name}: [store] needs a name, such as project = "shop"'
    elif not url and not table.get("required", True):
        context.note("FORGE_STORE_URL is not set, so this budget is local and not the team's")
        return EMBEDDED
    elif not url:
        problem = (
            f"{document.name} has a [store], but FORGE_STORE_URL is not set. Set it, or allow "
            "a local budget with required = false under [store]"
        )
    elif not _has_driver():
        problem = f"[store] {_NEEDS_DRIVER}"
    else:
        return StoreChoice(url)
    return StoreChoice(problems=(problem,))


def _has_driver() -> bool:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return False
    return True
