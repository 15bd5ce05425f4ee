"""Runs a command under the budget, and ends it when the budget is crossed."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from forge.budget import recording, run_link
from forge.budget.workspace import Workspace
from forge.core.context import Context
from forge.core.errors import ForgeError, StoreError, describe
from forge.core.measures import MEASURE_BY_KEY
from forge.core.text import counted
from forge.core.verdict import STATUSES, Judgement
from forge.hooks.meter import survey
from forge.hosts import HOSTS, host_named
from forge.policy.config import load_config
from forge.policy.layers import Overrides
from forge.policy.schema import format_ceiling
from forge.project.roots import Project
from forge.run.child import Child, supervised
from forge.timeline import webhook

_POLL_SECONDS = 0.02
#: A survey this often catches other machines' spend, and logs that fire no hook.
_SURVEY_SECONDS = 1.0
#: This lets the process that crossed the ceiling give its answer before it is ended.
_GRACE_SECONDS = 0.3
#: With `on_error = "block"`, how long a command may run while the budget cannot be checked.
BLIND_SECONDS = 30.0
_FINAL_RETRY_SECONDS = (0.5, 1.0, 2.0)


class Result(NamedTuple):
    """Says how a run ended."""

    judgement: Judgement
    #: The command's exit status; None if it was never started.
    status: int | None


class _Watched(NamedTuple):
    """What a process within the run has been judged as. With a host, its logs are metered too."""

    change: str
    session: str | None
    host: str | None
    ceilings: Overrides


class Run:
    """Watches the budget for as long as one command runs."""

    def __init__(
        self,
        project: Project,
        change: str,
        overrides: Overrides,
        context: Context,
        tell: Callable[[str], None],
    ) -> None:
        self._project, self._change, self._overrides = project, change, overrides
        self._context, self._print = context, tell
        self._told: set[str] = set()
        self._watched: dict[object, _Watched] = {}
        self._hook_stopped = False
        self._fault: str | None = None
        self._crossed: Judgement | None = None
        self._had_policy = load_config(project.policy_roots).has_settings

    def run(self, command: Sequence[str]) -> Result:
        """Run the command, unless the budget is already crossed."""
        judgement = None
        try:
            judgement = self._judge(write=True)
            if judgement.status == "exceeded":
                return Result(judgement, None)
            if not self._workspace().policy(self._change, self._overrides).limits:
                self._tell("no ceiling is in force; give a --max-* flag, or run: forge init")
        except StoreError as error:
            if self._blocks_on_error():
                raise
            self._tell(f'starting without checking the budget, since on_error is "allow": {error}')
        with tempfile.TemporaryDirectory(prefix="forge-run-") as folder:
            inbox = run_link.Inbox(os.path.join(folder, "hooks.jsonl"))
            open(inbox.path, "xb").close()
            with supervised(command, self._environment(inbox)) as child:
                self._watch(child, inbox)
            self._take_reports(inbox)
        final = self._final_judgement()
        if not any(watched.host for watched in self._watched.values()):
            self._note_silence(command, recorded=not judgement or judgement.spend != final.spend)
        return Result(final, child.status())

    def _note_silence(self, command: Sequence[str], *, recorded: bool) -> None:
        words = {os.path.basename(word) for word in command}
        if host := next((host for host in HOSTS if host in words), None):
            self._tell(
                f"no hook of {host} reported, so its spend was not counted. Run: forge doctor"
            )
        elif not recorded:
            self._tell("no hook reported and nothing was recorded. If an agent ran: forge doctor")

    def _watch(self, child: Child, inbox: run_link.Inbox) -> None:
        surveyed = judged = time.monotonic()
        signature = self._timeline_signature()
        while child.status() is None:
            time.sleep(_POLL_SECONDS)
            now, reported = time.monotonic(), self._take_reports(inbox)
            if self._fault:
                return
            is_due = now - surveyed >= _SURVEY_SECONDS
            previous, signature = signature, self._timeline_signature()
            if not (is_due or reported or signature != previous):
                continue
            try:
                judgement = self._judge(meter=is_due)
            except (ForgeError, OSError) as error:
                self._tell(f"the budget cannot be checked at present: {describe(error)}")
                if now - judged > BLIND_SECONDS and self._blocks_on_error():
                    self._fault = describe(error)
                    return
            else:
                judged = now
                if judgement.status == "exceeded":
                    self._crossed = judgement
                    self._allow_last_words(child, inbox)
                    child.end()
            surveyed = time.monotonic() if is_due else surveyed

    def _allow_last_words(self, child: Child, inbox: run_link.Inbox) -> None:
        posting = webhook.DEADLINE_SECONDS if self._context.env.get("FORGE_WEBHOOK_URL") else 0
        deadline = time.monotonic() + _GRACE_SECONDS + posting
        while not self._hook_stopped and child.status() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self._take_reports(inbox)

    def _final_judgement(self) -> Judgement:
        for pause in (*_FINAL_RETRY_SECONDS, None):
            try:
                judgement = self._judge(write=True, meter=True)
                break
            except StoreError as error:
                workspace = self._workspace()
                if pause is not None and workspace.shared_url:
                    time.sleep(pause)
                    continue
                if count := workspace.undelivered():
                    waiting = f"{counted(count, 'write')} in {workspace.outbox.path}"
                    error.add_note(f"Spend is still undelivered: {waiting}.")
                raise
        if judgement.status == "exceeded":
            return judgement
        if self._crossed:  # A reset or midnight came after the crossing.
            return self._crossed
        if self._fault:
            raise StoreError(
                f"the command was stopped because the budget could not be checked: {self._fault}"
            )
        return judgement

    def _judge(self, *, write: bool = False, meter: bool = False) -> Judgement:
        """Return the worst judgement of the change and of all that is watched."""
        workspace = self._workspace()
        policy = workspace.policy(self._change, self._overrides)
        outcomes: list[recording.Outcome] = []
        for change, session, host, ceilings in self._watched.values():
            overrides = {**self._overrides, **ceilings}
            if meter and host and session:
                outcomes.append(survey(workspace, host_named(host), session, change, overrides))
            else:
                own_policy = workspace.policy(change, overrides)
                outcomes.append(recording.check(workspace, own_policy, session))
        if write:
            outcomes.append(recording.record(workspace, policy, []))
        else:
            outcomes.append(recording.check(workspace, policy))
        for note in workspace.context.notes:
            self._tell(note)
        judgements: list[Judgement] = [outcome.judgement for outcome in reversed(outcomes)]
        return max(judgements, key=lambda judgement: STATUSES.index(judgement.status))

    def _take_reports(self, inbox: run_link.Inbox) -> bool:
        reports = inbox.new_reports()
        for report in reports:
            if report.root not in (None, str(self._project.root)):
                continue
            self._start_watching(report)
            self._hook_stopped |= report.stopped
            self._fault = self._fault or report.fault
            for note in report.notes:
                self._tell(note)
        return bool(reports)

    def _start_watching(self, report: run_link.Report) -> None:
        host, session = report.host if report.host in HOSTS else None, report.session
        # A host's session is on one change at a time, and that one gets what its logs gain.
        key = host, session, None if host else report.change
        known = self._watched.get(key) or _Watched(self._change, session, host, {})
        crossed = {name: (amount, source) for name, amount, source in report.ceilings}
        self._watched[key] = known._replace(
            change=report.change or known.change, ceilings={**known.ceilings, **crossed}
        )

    def _environment(self, inbox: run_link.Inbox) -> dict[str, str]:
        """Ceilings from files are not handed down, so that `policy set` works during a run."""
        handed = {
            name: value
            for name, value in self._context.env.items()
            if name.startswith("FORGE_MAX_")
        }
        for key, (amount, _) in self._overrides.items():
            handed[MEASURE_BY_KEY[key].variable] = format_ceiling(key, amount)
        handed |= {
            "FORGE_CHANGE": os.fsdecode(self._change.encode()),
            "FORGE_ROOT": str(self._project.root),
        }
        handed[run_link.VARIABLE] = inbox.path
        prefixes = {"", *(host_named(host).kept_prefix for host in HOSTS)}
        return dict(self._context.env) | {
            p + name: value for p in prefixes for name, value in handed.items()
        }

    def _timeline_signature(self) -> list[tuple[str, int]]:
        with suppress(OSError), os.scandir(self._project.state_dir / "timeline") as entries:
            return [(entry.name, entry.stat().st_size) for entry in entries]
        return []

    def _workspace(self) -> Workspace:
        return Workspace(self._project, self._context.with_own_notes(), had_policy=self._had_policy)

    def _blocks_on_error(self) -> bool:
        return self._workspace().config.settings.on_error == "block"

    def _tell(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            self._print(note)
