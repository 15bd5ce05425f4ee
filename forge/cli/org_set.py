"""Store the organisation's policy. It applies to every project at its next write.

Usage:
  forge org set (FILE | --remove)

FILE takes [session], [daily], [weekly], [monthly], [rolling], [actors], [models], [plan], [prices],
[alerts] and [settings], and warn_at under [budget]. It works from any folder, for the database in
FORGE_STORE_URL, and needs the role forge_approver.

Options:
  --remove  Do without an organisation policy.

Example:
  forge org set org.toml
"""

from pathlib import Path

from forge.budget.budgets import Budgets, OpenBudget
from forge.budget.corrections import void
from forge.budget.opening import require_organisation
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core import clock, events
from forge.core.errors import InputError
from forge.core.text import shown, storable
from forge.policy.audit import ambiguous_patterns, audit
from forge.policy.config import Config, organisation_config, read_document, refuse
from forge.policy.writing import ceiling_tables, without_addresses
from forge.project.changes import DEFAULT_CHANGE
from forge.project.roots import find_project
from forge.timeline.publishing import Publisher


def run(arguments: Arguments, console: Console) -> int:
    """Check the file, and store it together with an event that keeps this version."""
    context = console.context
    text = "" if arguments["remove"] else _checked(arguments["file"], console)
    budget = require_organisation(find_project(context), context)
    from forge.store.postgres.organisation import OrganisationTransaction

    if _zeros(organisation_config(text.encode())) - _zeros(budget.config):
        _end_exceptions(budget)
    draft = events.draft(events.ORG_SET, DEFAULT_CHANGE) | {
        "policy": without_addresses(text),
        "message": f"{'set' if text else 'removed'} the organisation's policy",
    }
    with Publisher(context) as publisher, budget.writing(publisher) as writer:
        assert isinstance(writer.transaction, OrganisationTransaction)
        writer.transaction.set_policy(text, clock.stamp(writer.now))
        writer.append([draft])
    console.out(f"{draft['message'].capitalize()}. Each machine follows at its next write.")
    return Exit.OK


def _zeros(config: Config) -> set[tuple[str, ...]]:
    tables = ceiling_tables(config).items()
    return {(*names, key) for names, table in tables for key in table if table[key] == 0}


def _end_exceptions(budget: OpenBudget) -> None:
    """Void what was granted under an earlier freeze, which would hold under a new one too."""
    for grant in budget.store.grants():
        if not grant.base_limit:
            void(Budgets((budget,)), grant.id, "a new freeze began", None)


def _checked(name: str, console: Console) -> str:
    """Return the text of a file that is a valid policy."""
    path = console.context.cwd() / Path(name)
    document = read_document(path, storable(name), "organisation")
    for problem in document.problems[1:]:
        console.note(problem)
    refuse(document.problems[:1])
    if not document.values:
        raise InputError(
            f"{shown(name)} is missing or holds no settings. Name a policy file, or give --remove"
        )
    config = organisation_config(document.content)
    console.note(*audit(config, console.context.now()).remarks, *ambiguous_patterns(config))
    return document.content.decode("utf-8-sig")
