"""Answers one hook call of a host."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from forge import timeouts
from forge.budget import run_link
from forge.budget.budgets import Budgets, prepare_to_write
from forge.budget.faults import explain
from forge.core import wording
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.names import OWN_FILES, PROJECT_FILE, path_of
from forge.core.text import printable
from forge.hooks.answers import Answering, for_person, joined
from forge.hooks.meter import Meter, Metered
from forge.hooks.session import Session, session_context
from forge.hosts import HOSTS, host_named
from forge.hosts.base import UNKNOWN_SESSION, Answer, HookCall, Host, Reply
from forge.project.roots import Project
from forge.project.user import personal_policy_path, state_folder
from forge.timeline.publishing import Publisher

if TYPE_CHECKING:
    from forge.guard import Protected
    from forge.hooks.unwatched import Lookout

MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
#: A hook that has lost this much of its time to waiting, before any lock, is on a busy machine.
_BUSY_AFTER_SECONDS = 0.5


class HookDeadline:
    """Counts a hook's time from when its client began, so that a second try gets no more."""

    def __init__(self, context: Context) -> None:
        #: The context with the usual deadline.
        self.context = context.with_deadline(timeouts.HOOK_SECONDS)
        self._cpu_seconds = time.thread_time()

    def is_machine_busy(self) -> bool:
        """Return whether the hook has had to wait for a processor, or for the worker."""
        gone = timeouts.HOOK_SECONDS - self.context.seconds_left(timeouts.HOOK_SECONDS)
        return gone - (time.thread_time() - self._cpu_seconds) > _BUSY_AFTER_SECONDS


class Hook:
    """Handles one call. Get the `answer`, pass it on to the host, and then call `finish`."""

    def __init__(self, host: Host, context: Context) -> None:
        self._host = host
        self._deadline = HookDeadline(context.with_own_notes())
        self._context = self._deadline.context
        #: The notes that the session has not been shown before.
        self.notes: list[str] = []
        self._call: HookCall | None = None
        self._answer = Answer()
        self._fault: str | None = None
        self._report = run_link.Report(None, None, None)
        self._lookout: Lookout | None = None

    def answer(self, payload: bytes) -> Reply:
        """Return the reply for the host. If the budget cannot be checked, follow `on_error`."""
        budgets, call, refusal = None, None, None
        try:
            try:
                call = self._read(payload)
            except InputError:
                _, budgets = self._open(UNKNOWN_SESSION, None)
                if not budgets:
                    return Reply({})
                raise
            if not call:
                return Reply({})
            session, budgets = self._open(call.session, call.cwd)
            if budgets:
                _get_ready(budgets, call)
            if budgets and self._deadline.is_machine_busy():
                self._context = self._context.with_more_time(timeouts.BUSY_EXTRA_SECONDS)
                session, budgets = self._open(call.session, call.cwd)
            if not budgets:
                return self._host.reply(call, Answer(allows_on_error=True), self._context)
            self._call, refusal = call, _refusal(budgets, call)
            self._answer = self._judge(budgets, session, call)
        except Exception as error:
            gate = {"hook_event_name": self._host.tool_event}
            call = call or self._host.read_call(gate, self._context)
            if not call:
                raise
            self._answer = self._unchecked(call, error, allows=_allows_on_error(budgets))
        answer = self._answer._replace(
            deny=self._answer.deny or refusal, allows_on_error=_allows_on_error(budgets)
        )
        return self._host.reply(call, answer, self._context)

    def finish(self) -> None:
        """Do what may end the host, and this process with it. That must come after the reply."""
        call, stopped = self._call, bool(self._answer.stop)
        if call or self._fault:
            report = self._report._replace(
                host=self._host.name,
                session=call.session if call else None,
                stopped=stopped,
                fault=self._fault,
                notes=self.notes,
            )
            run_link.send(report, self._context)
        if call and stopped:
            self._host.after_stop(call, self._context)
        if self._lookout:
            with self._noting_failure():
                self._lookout.count_briefly()

    def _read(self, payload: bytes) -> HookCall | None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise InputError(f"the hook's input is over the limit of {MAX_PAYLOAD_BYTES >> 20} MB")
        try:
            fields = json.loads(payload.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"the hook's input is not a JSON object, as {self._host.name} sends")
        self._host = self._host.sender(fields, self._context)
        return self._host.read_call(fields, self._context)

    def _open(self, name: str, cwd: str | None) -> tuple[Session, Budgets | None]:
        self._context = session_context(self._host, self._context, cwd)
        session = Session(self._context, self._host.name, name)
        return session, session.budgets()

    def _judge(self, budgets: Budgets, session: Session, call: HookCall) -> Answer:
        if call.objection:
            return Answer(deny=call.objection, to_person=f"Forge: {call.objection}")
        project, meter = budgets.main.project, Meter(budgets, self._host, session, call)
        with Publisher(self._context) as publisher, meter.settled(publisher) as metered:
            self._report = run_link.report_of(project.root, metered.outcome.judgement, call.session)
            answer = self._answer_for(budgets, session, call, metered)
            shown = set(self._context.notes)
        if session.is_new or call.event == "SessionStart":
            with self._noting_failure():
                self._look_for_unwatched(budgets, call)
        # Saving the state and starting a courier come last, and may have something to add.
        late = [note for note in self._context.notes if note not in shown]
        self.notes += late
        return answer._replace(to_person=joined(answer.to_person, for_person(*late)))

    def _look_for_unwatched(self, budgets: Budgets, call: HookCall) -> None:
        from forge.hooks.unwatched import FOR_THE_CAUSE, Lookout

        self._lookout = lookout = Lookout(budgets)
        if untold := lookout.greet(self._host.name, call.session):
            text = f"{lookout.describe(untold)}. Its spend is counted now. {FOR_THE_CAUSE}"
            self._context.note(text)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Keep a fault in the search for other sessions from changing this one's verdict."""
        try:
            yield
        except Exception as error:
            cause = explain(error, self._context)
            self._context.note(f"unwatched sessions could not be looked for: {cause}")

    def _answer_for(
        self, budgets: Budgets, session: Session, call: HookCall, metered: Metered
    ) -> Answer:
        outcome = metered.outcome
        if outcome.faults and outcome.judgement.status != "exceeded":
            fault = next(iter(outcome.blocking_faults or outcome.faults))
            return self._unchecked(call, fault.error, allows=not outcome.blocking_faults)
        answer = Answering(budgets, self._host, session, call, metered).answer()
        self.notes = session.take_new_notices(list(self._context.notes))
        return answer._replace(to_person=joined(answer.to_person, for_person(*self.notes)))

    def _unchecked(self, call: HookCall, error: Exception, *, allows: bool) -> Answer:
        cause = printable(explain(error, self._context))
        message = f"{wording.UNCHECKED}: {cause}."
        self.notes = [*self._context.notes, f"the budget could not be checked: {cause}"]
        if allows:
            return Answer(to_person=f'{message} The agent goes on, since on_error is "allow".')
        if not call.can_stop:
            return Answer(to_person=message)
        self._fault = cause
        return Answer(
            stop=f"{message} The agent must stop. To find out why, a person runs: forge doctor"
        )


def _get_ready(budgets: Budgets, call: HookCall) -> None:
    """Do what is slow before any lock is taken."""
    if trusted := budgets.main.project.trusted:
        trusted.save()
    if call.gates_tool or (call.can_wait and call.awaits_log):
        prepare_to_write()
    if budgets.main.shared_url:
        import_module("forge.store.postgres.store")


def _allows_on_error(budgets: Budgets | None) -> bool:
    return budgets is not None and all(each.allows_on_error for each in budgets.all)


def _refusal(budgets: Budgets, call: HookCall) -> str | None:
    """Return why a pending tool call must not run, if it would lift a budget."""
    if not (call.gates_tool and any(each.command or each.edits for each in call.tool_calls)):
        return None
    from forge.guard import refusal

    tool_call, context = call.tool_calls[0], budgets.context
    cwd = call.cwd or str(budgets.main.project.root)
    return refusal(
        lambda: _protected(budgets),
        command=tool_call.command,
        edits=tool_call.edits,
        cwd=cwd,
        env=context.env,
    )


def _protected(budgets: Budgets) -> "Protected":
    """Return the files that hold a session's budgets and hooks."""
    from forge.guard import Protected

    context, config, project = budgets.context, budgets.main.config, budgets.main.project
    files, policy_folders, stores = [personal_policy_path(context), state_folder(context)], [], []
    if config.spans_projects:  # Outside a Forge project, only the user's own hooks matter.
        project = Project(context.home(), context.home(), None)
    else:
        files += [path_of(root, PROJECT_FILE) for root in project.policy_roots]
        files += [project.worktree.forge_dir] if project.worktree else []
        policy_folders = [
            str(path_of(root, config.settings.policy_dir)) for root in project.policy_roots
        ]
        stores = [str(project.state_dir)]
    for name in HOSTS:
        files += host_named(name).protected_files(project, context)
    return Protected([str(path) for path in files], policy_folders, stores, OWN_FILES)
