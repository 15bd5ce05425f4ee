"""Decides whether a project's budget lives on PostgreSQL or on this machine."""

from typing import NamedTuple

from forge.core.context import Context
from forge.policy.schema import Document


class StoreChoice(NamedTuple):
    """Says which store to use."""

    #: The server's URL. With None, the embedded store is used.
    url: str | None = None
    #: Why the configured store cannot be used. Spend is then kept locally, and adopted later.
    problems: tuple[str, ...] = ()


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
        return StoreChoice()
    elif not url:
        problem = (
            f"{document.name} has a [store], but FORGE_STORE_URL is not set. Set it, or allow "
            "a local budget with required = false under [store]"
        )
    elif not _has_driver():
        problem = (
            "[store] needs the extra forge-budget[postgres]. In your clone of Forge, run: "
            "pip install '.[postgres]' (or: pipx inject forge-budget 'psycopg[binary]')"
        )
    else:
        return StoreChoice(url)
    return StoreChoice(problems=(problem,))


def _has_driver() -> bool:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return False
    return True
