"""Answers one hook call of a host."""

import json
import os
import time

from forge.budget import run_link
from forge.budget.workspace import Workspace
from forge.core.entries import Entry, checked_change, labels, new_id
from forge.core.errors import InputError, describe
from forge.core.text import printable
from forge.core.verdict import ESCALATE
from forge.hooks.meter import Meter
from forge.hooks.roots import session_project
from forge.hooks.warnings import untold_warnings
from forge.hosts import protocol_of
from forge.hosts.calls import Answer, HookCall, Reply, ToolCall
from forge.hosts.logs import tool_key
from forge.project import Project, change_from_environment

MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
#: Hosts are promised an answer within five seconds, start-up and a late alert included.
_DEADLINE_SECONDS = 3.6
_NO_LOG = (
    "this session keeps no log that Forge can read, so its tokens and dollars are not counted; "
    "only tool calls are"
)


class Hook:
    """One call: `answer` it, pass on the reply, then `finish`."""

    def __init__(self, host: str, notes: list[str]) -> None:
        self._host, self._protocol, self._notes = host, protocol_of(host), notes
        self._deadline = time.monotonic() + _DEADLINE_SECONDS
        self._call: HookCall | None = None
        self._answer = Answer()
        self._fault: str | None = None
        self._report = run_link.Report(None, None, None)
        if prefix := self._protocol.kept_prefix:
            for name in [name for name in os.environ if name.startswith(f"{prefix}FORGE_")]:
                os.environ.setdefault(name.removeprefix(prefix), os.environ[name])

    def answer(self, payload: bytes) -> Reply:
        """Never raises: with no verdict, it follows `on_error`."""
        workspace, call, refusal = None, None, None
        try:
            try:
                call = self._read(payload)
            except InputError:
                if not (workspace := self._workspace(None)):
                    return Reply({})
                raise
            if not call or not (workspace := self._workspace(call)):
                return Reply({})
            self._call, refusal = call, _refusal(workspace, call)
            self._answer = self._judge(workspace, call)
        except Exception as error:
            gate = {"hook_event_name": self._protocol.tool_event}
            if not (call := call or self._protocol.read(gate)):
                raise
            allows = workspace is not None and workspace.config.settings.on_error == "allow"
            self._answer = self._without_verdict(call, printable(describe(error)), allows)
        return self._protocol.reply(call, self._answer._replace(deny=self._answer.deny or refusal))

    def finish(self) -> None:
        """What may end the host, and this process with it, and so must come after the reply."""
        call, stopped = self._call, bool(self._answer.stop)
        if call or self._fault:
            session = call.session if call else None
            report = self._report._replace(host=self._host, session=session, stopped=stopped)
            run_link.send(report._replace(fault=self._fault, notes=self._notes))
        if call and stopped and self._protocol.after_stop:
            self._protocol.after_stop(call)

    def _read(self, payload: bytes) -> HookCall | None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise InputError(f"the hook's input is over the limit of {MAX_PAYLOAD_BYTES >> 20} MB")
        try:
            fields = json.loads(payload.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"the hook's input is not a JSON object, as {self._host} sends")
        return self._protocol.read(fields)

    def _workspace(self, call: HookCall | None) -> Workspace | None:
        start = os.environ.get(self._protocol.project_variable or "") or (call and call.cwd)
        session = call.session if call and "session_id" in call.payload else None
        project = session_project(self._host, session, start or None)
        return Workspace(project, self._notes, self._deadline) if project else None

    def _judge(self, workspace: Workspace, call: HookCall) -> Answer:
        if call.objection:
            return Answer(deny=call.objection, to_person=f"Forge: {call.objection}")
        meter = Meter(workspace, self._host, call.session, call.logs, replays=call.replays)
        policy = meter.policy(_change(workspace.project, meter.last_change))
        keeps_log = _read_logs(meter, call)
        entries = [self._tool_entry(meter, call, tool_call) for tool_call in call.tool_calls]
        outcome = meter.settle(policy, entries, ran=not call.gates_tool)
        if not keeps_log:
            workspace.note(_NO_LOG)

        judgement = outcome.judgement
        self._report = run_link.report_of(workspace.project.root, judgement, call.session)
        if judgement.status == "exceeded":
            remedies = [f"Forge: {line}" for line in judgement.remedies()]
            message = "\n".join([judgement.verdict_line(), *remedies])
            if not call.can_stop:
                return Answer(to_person=message, over_budget=True)
            return Answer(message, to_person=_for_person(self._new_notes(meter)), over_budget=True)
        warning = untold_warnings(meter, outcome, call)
        to_person = _for_person([*warning.to_person, *self._new_notes(meter)])
        return Answer(to_model=warning.to_model, to_person=to_person)

    def _tool_entry(self, meter: Meter, call: HookCall, tool_call: ToolCall) -> Entry:
        key = tool_key(tool_call.id) if tool_call.id else None
        attribution = labels(
            host=self._host, key=key, session=call.session, agent=call.agent, tool=tool_call.name
        )
        choices = meter.waiting_keys(tool_call.signature) if tool_call.signature else ()
        return Entry(new_id(), attribution, tool_calls=1, needs_admission=True, key_choices=choices)

    def _new_notes(self, meter: Meter) -> list[str]:
        self._notes[:] = meter.untold(self._notes)
        return self._notes

    def _without_verdict(self, call: HookCall, cause: str, allows: bool) -> Answer:
        message = f"Forge has no verdict on the budget: {cause}."
        self._notes.append(f"no verdict: {cause}")
        if allows:
            return Answer(to_person=f'{message} The agent goes on, since on_error is "allow".')
        if not call.can_stop:
            return Answer(to_person=message)
        self._fault = cause
        return Answer(stop=f"{message} {ESCALATE}, who can run: forge doctor")


def _read_logs(meter: Meter, call: HookCall) -> bool:
    """False if the session evidently keeps no log. A new session's log is often yet to come."""
    if not call.logs:
        meter.read()
        return not call.tool_calls
    log = call.logs[0]
    waits = call.awaits_log and (os.path.exists(log) or not meter.has_told(_NO_LOG))
    meter.read([each.id for each in call.tool_calls if each.id and waits])
    return not waits or os.path.exists(log)


def _for_person(lines: list[str]) -> str | None:
    return "\n".join(f"Forge: {printable(line)}" for line in lines) or None


def _refusal(workspace: Workspace, call: HookCall) -> str | None:
    if not call.gates_tool:
        return None
    from forge.hooks.guard import Guard

    return Guard(workspace.config, call.cwd).refusal(call.tool_calls[0])


def _change(project: Project, last_change: str | None) -> str:
    """A hook never fails for want of a name."""
    if named := change_from_environment():
        return named
    if not project.worktree:
        return "default"
    return checked_change(project.worktree.branch() or last_change or "detached", "the branch name")
