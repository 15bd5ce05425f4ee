"""Answers one hook call of a host."""

import json

from forge.budget import run_link
from forge.budget.faults import explain
from forge.budget.recording import Outcome
from forge.budget.workspace import Workspace
from forge.core import wording
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.measures import MEASURES
from forge.core.text import printable
from forge.hooks.meter import Meter
from forge.hooks.session import Session
from forge.hooks.warnings import warning_for_model, warning_for_person
from forge.hosts.base import Host
from forge.hosts.calls import UNKNOWN_SESSION, Answer, HookCall, Reply
from forge.project.roots import find_project

MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
#: Hosts are promised an answer within five seconds, which includes start-up and a late alert.
DEADLINE_SECONDS = 3.6
#: Any of these variables makes a folder a Forge project.
_PROJECT_VARIABLES = ("FORGE_ROOT", *(measure.variable for measure in MEASURES))


class Hook:
    """Handles one call. Get the `answer`, pass it on to the host, and then call `finish`."""

    def __init__(self, host: Host, context: Context) -> None:
        self._host = host
        self._context = _with_hidden_variables(host, context).with_deadline(DEADLINE_SECONDS)
        #: The notes that the session has not been shown before.
        self.notes: list[str] = []
        self._call: HookCall | None = None
        self._answer = Answer()
        self._fault: str | None = None
        self._report = run_link.Report(None, None, None)

    def answer(self, payload: bytes) -> Reply:
        """Return the reply for the host. If the budget cannot be checked, follow `on_error`."""
        workspace, call, refusal = None, None, None
        try:
            try:
                call = self._read(payload)
            except InputError:
                workspace = self._workspace(
                    Session(self._host.name, UNKNOWN_SESSION, self._context)
                )
                if not workspace:
                    return Reply({})
                raise
            if not call:
                return Reply({})
            session = Session(self._host.name, call.session, self._context)
            workspace = self._workspace(session, call.cwd)
            if not workspace:
                return Reply({})
            self._call, refusal = call, _refusal(workspace, call)
            self._answer = self._judge(workspace, session, call)
        except Exception as error:
            gate = {"hook_event_name": self._host.tool_event}
            call = call or self._host.read_call(gate, self._context)
            if not call:
                raise
            allows = workspace is not None and workspace.config.settings.on_error == "allow"
            self._answer = self._unchecked(call, printable(explain(error, self._context)), allows)
        answer = self._answer._replace(deny=self._answer.deny or refusal)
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

    def _read(self, payload: bytes) -> HookCall | None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise InputError(f"the hook's input is over the limit of {MAX_PAYLOAD_BYTES >> 20} MB")
        try:
            fields = json.loads(payload.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"the hook's input is not a JSON object, as {self._host.name} sends")
        return self._host.read_call(fields, self._context)

    def _workspace(self, session: Session, cwd: str | None = None) -> Workspace | None:
        """Return the session's budget, or None if it is not working in a Forge project."""
        context, state = self._context, session.state
        start = context.env.get(self._host.project_variable) or cwd
        project = find_project(context, start, state.root)
        began_here = str(project.root) == state.root
        has_variable = any(name in context.env for name in _PROJECT_VARIABLES)
        if not (began_here or has_variable or project.uses_forge(context)):
            return None
        return Workspace(project, context, had_policy=began_here and state.had_policy)

    def _judge(self, workspace: Workspace, session: Session, call: HookCall) -> Answer:
        if call.objection:
            return Answer(deny=call.objection, to_person=f"Forge: {call.objection}")
        with Meter(workspace, self._host, session, call).settled() as outcome:
            self._report = run_link.report_of(
                workspace.project.root, outcome.judgement, call.session
            )
            return self._answer_for(outcome, session, call)

    def _answer_for(self, outcome: Outcome, session: Session, call: HookCall) -> Answer:
        judgement, stop = outcome.judgement, None
        if judgement.status == "exceeded":
            remedies = [f"Forge: {line}" for line in wording.remedies(judgement)]
            stop = "\n".join([wording.verdict_line(judgement), *remedies])
            if not call.can_stop:
                return Answer(to_person=stop, over_budget=True)
        self.notes = session.take_new_notices(list(self._context.notes))
        if stop:
            return Answer(stop, to_person=_for_person(*self.notes), over_budget=True)
        return Answer(
            to_model=warning_for_model(session, outcome, call),
            to_person=_for_person(warning_for_person(session, outcome), *self.notes),
        )

    def _unchecked(self, call: HookCall, cause: str, allows: bool) -> Answer:
        message = f"Forge could not check the budget: {cause}."
        self.notes = [*self._context.notes, f"the budget could not be checked: {cause}"]
        if allows:
            return Answer(to_person=f'{message} The agent goes on, since on_error is "allow".')
        if not call.can_stop:
            return Answer(to_person=message)
        self._fault = cause
        return Answer(stop=f"{message} {wording.ESCALATE}, who can run: forge doctor")


def _with_hidden_variables(host: Host, context: Context) -> Context:
    """Return a context that also has the variables which reached the hook under a prefix."""
    prefix = f"{host.kept_prefix}FORGE_"
    hidden = {
        name.removeprefix(host.kept_prefix): value
        for name, value in context.env.items()
        if name.startswith(prefix)
    }
    return context._replace(env={**hidden, **context.env}).with_own_notes()


def _for_person(*lines: str | None) -> str | None:
    return "\n".join(f"Forge: {printable(line)}" for line in lines if line) or None


def _refusal(workspace: Workspace, call: HookCall) -> str | None:
    if not call.gates_tool:
        return None
    from forge.hooks.guard import Guard

    return Guard(workspace.config, call.cwd).refusal(call.tool_calls[0])
