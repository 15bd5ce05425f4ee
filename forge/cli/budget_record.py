"""Add spend to a change, then judge it. Exits 1 if a ceiling is strictly crossed.

Usage:
  forge budget record [options]

Options:
  --change NAME              The change. Default: FORGE_CHANGE, else the git branch.
  --response FILE            A model's response as JSON, to price and count once; - reads stdin.
  --tokens N                 Tokens spent; 500k and 2M work too.
  --usd AMOUNT               Dollars spent.
  --tool-calls N             Tool calls made.
  --model NAME               The model. With the token kinds below, it sets the price.
  --input-tokens N           Input tokens, without cached ones.
  --output-tokens N          Output tokens, with reasoning.
  --cache-read-tokens N      Tokens read from the cache.
  --cache-write-tokens N     Tokens written to the cache.
  --cache-write-1h-tokens N  How many of those are cached for an hour.
  --id KEY                   Makes a retry count once.
  --actor NAME               Who spent it. Default: FORGE_ACTOR, else you.
  --session ID               The agent session, which [session] ceilings apply to.
  --tool NAME                The tool that was called.
  --note TEXT                A remark for the timeline.
  --max-tokens N             A ceiling for this call only.
  --max-usd AMOUNT           Likewise.
  --max-tool-calls N         Likewise.
  --policy-ref REF           Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json                     Print one JSON object.

Example:
  forge budget record --change checkout --tokens 600 --usd 0.02 --max-tokens 1000
"""

from collections.abc import Iterator

from forge.budget.record import Outcome, record
from forge.budget.reported import reported_entry
from forge.cli.arguments import Arguments, flag
from forge.cli.common import open_request
from forge.cli.console import Console
from forge.core.entries import Entry
from forge.core.errors import StoreError
from forge.core.events import spend_of
from forge.core.scopes import CHANGE


def run(arguments: Arguments, console: Console) -> int:
    """Store the spend, and print the verdict. A failure says whether the spend was kept."""
    try:
        entries = _entries(arguments, console)
        outcome = record(*open_request(arguments, console), entries)
    except Exception as error:
        if not hasattr(error, "__notes__"):
            error.add_note(_fate_of_spend(error))
        raise
    code = console.verdict(outcome.judgement, as_json=arguments["json"])
    console.note(*_hints(entries[0], outcome))
    return code


def _entries(arguments: Arguments, console: Console) -> list[Entry]:
    if arguments["response"] is not None:
        from forge.cli.response_file import entries_in_file

        return entries_in_file(arguments, console)
    entry, attempt = reported_entry(arguments, flag), console.context.attempt
    return [entry._replace(id=attempt.entry_id()) if attempt else entry]


def _hints(entry: Entry, outcome: Outcome) -> Iterator[str]:
    standings = outcome.judgement.standings
    unpriced = entry.tokens and "model" in entry.labels and not entry.usd_nanos
    if unpriced and any(each.limit.measure.is_money for each in standings):
        yield "--tokens is never priced: to count dollars, give --input-tokens and --output-tokens"
    # A reset would not take such a record out of the day, and so leave every change blocked.
    for event in [event for event in outcome.events if event["id"] == entry.id]:
        shared = [each.limit for each in standings if each.limit.scope is not CHANGE]
        if any(limit.measure.of(spend_of(event)) > limit.amount for limit in shared):
            yield (
                "if this record is a mistake, undo it with: "
                f"forge budget void --event {entry.id} --reason mistake"
            )


def _fate_of_spend(error: Exception) -> str:
    if not getattr(error, "spend_kept", False):
        return "The spend was not kept: nothing was written."
    if isinstance(error, StoreError):
        return (
            "The spend was kept in .forge/outbox/ or in your personal outbox, and the next write "
            "that reaches the store delivers it once. Do not record it again."
        )
    return "The spend was kept, but not judged: do not record it again."
