"""Decides what a hook says to an agent and its person, once the budget has been judged."""

from collections.abc import Sequence

from forge.budget import holds
from forge.budget.budgets import Budgets, OpenBudget
from forge.core import wording
from forge.core.plans import USED_UP
from forge.core.scopes import SUBAGENT
from forge.core.spend import PERCENT, TOKENS, USD, Spend
from forge.core.text import printable
from forge.core.verdict import Standing
from forge.hooks import plans
from forge.hooks.meter import Metered
from forge.hooks.session import Session
from forge.hosts.base import Answer, HookCall, Host

#: The hold of an agent that has died lapses after this long.
HOLD_SECONDS = 180


class Answering:
    """Answers one call, while its session is locked."""

    def __init__(
        self, budgets: Budgets, host: Host, session: Session, call: HookCall, metered: Metered
    ) -> None:
        self._budgets, self._host, self._session, self._call = budgets, host, session, call
        self._metered, self._judgement = metered, metered.outcome.judgement
        self._agents = metered.agents

    def answer(self) -> Answer:
        """Return whether the agent stops, waits or goes on, and what anyone is to be told."""
        if self._judgement.status == "exceeded":
            return self._stop()
        if too_many := self._metered.one_too_many:
            refusal = f"Forge starts no more subagents under {too_many.limit.source}"
            way_on = wording.way_on([too_many], self._host.shell_prefix)
            return Answer(
                deny=f"{wording.EXCEEDED} — {refusal}. Go on without another.",
                to_person=for_person(f"{refusal.removeprefix('Forge ')}. {way_on}"),
            )
        if self._call.can_wait and not self._admit_request():
            return Answer(wait=True)
        self._note_idle_ceilings()
        to_model = joined(*self._news_of_subagents(), self._warning_for_model())
        return Answer(to_model=to_model, to_person=for_person(self._warning_for_person()))

    def _stop(self) -> Answer:
        call, session, request = self._call, self._session, self._metered.request
        stop = wording.stop_message(
            self._judgement,
            shell_prefix=self._host.shell_prefix,
            on_plan="billing" in request.about,
            subagent=bool(call.agent),
        )
        if not call.can_stop:
            # A subagent that is over when it ends by itself has finished its work.
            is_news = stop != session.state.last_words
            return Answer(to_person=stop if is_news and not call.agent else None, over_budget=True)
        if call.agent:
            self._agents.cut_off()
        now = self._budgets.context.timestamp()
        session.state = session.state._replace(
            stopped_at=now,
            stopped_model=self._agents.model,
            last_words=stop if call.can_wait else "",
        )
        is_mid_turn = not call.can_wait and (call.gates_tool or call.awaits_log)
        if is_mid_turn and self._agents.caller.is_asked_for:
            # Refusing its next request ends the turn with the reason as the agent's last words.
            return Answer(deny=stop, over_budget=True)
        return Answer(stop, over_budget=True)

    def _admit_request(self) -> bool:
        """Set the likely cost of a request aside, unless those under way may cross a ceiling."""
        agents, context = self._agents, self._budgets.context

        def likely_cost(budget: OpenBudget) -> Spend:
            response = agents.likely_response()
            tokens = response.usage.tokens(budget.config.settings.count_cache_reads)
            parts = budget.price(response, context.timestamp())
            return Spend(tokens, sum(price.usd_nanos for _, _, price in parts))

        if any(each.limit.measure in (USD, TOKENS) for each in self._judgement.standings):
            request, hold_id = self._metered.request, agents.hold_id()
            held = holds.reserve(
                self._budgets, request, likely_cost, HOLD_SECONDS, guess_of=hold_id
            )
            if isinstance(held, holds.Refusal):
                return False
        agents.let_ask()
        return True

    def _news_of_subagents(self) -> list[str]:
        """Return a sentence for each subagent that a parent does not yet know to be cut off."""
        call, spawning = self._call, self._host.spawning_tools
        is_parent = not call.agent or any(each.name in spawning for each in call.tool_calls)
        if not (is_parent and call.can_tell_model):
            return []
        news = {f"{call.agent} lost {name}": name for name in self._agents.others_cut_off()}
        told = self._session.take_new_notices(list(news))
        return [f"Subagent {printable(news[each])} {wording.CUT_OFF}." for each in told]

    def _warning_for_person(self) -> str | None:
        near = self._judgement.having("warning")
        text = self._unheard(near, "person")
        is_used_up = any(each.limit.measure is PERCENT and each.spent >= USED_UP for each in near)
        paid = ". Any further usage counts as paid dollars" if is_used_up else ""
        return f"budget warning for {text}{paid}" if text else None

    def _warning_for_model(self) -> str | None:
        """Return the warnings that the calling agent has not yet seen, if it can be told now."""
        near = [each for each in self._judgement.having("warning") if self._comes_first(each)]
        text = self._unheard(near, f"agent {self._call.agent}") if self._call.can_tell_model else ""
        if not text:
            return None
        return (
            f"Budget warning for {text}. You will be stopped at the ceiling, so wrap up: finish "
            "or save the work in hand, and say what remains."
        )

    def _comes_first(self, near: Standing) -> bool:
        """Return whether a ceiling can stop the agent before a grant that it has runs low."""
        if near.limit.measure is PERCENT and near.limit.amount >= USED_UP:
            return False
        return not any(
            each.limit.last_grant and each.limit.measure is near.limit.measure
            for each in self._judgement.having("ok")
            if each.room <= near.room
        )

    def _unheard(self, near: Sequence[Standing], listener: str) -> str:
        def notice(standing: Standing) -> str:
            limit, change = standing.limit, self._judgement.change
            ceiling = f"{standing.title()} {limit.measure.name} {limit.amount}"
            is_used_up = limit.measure is PERCENT and standing.spent >= USED_UP
            return f"{listener}: {change} {standing.bucket.name} {ceiling}{'!' * is_used_up}"

        notices = {notice(standing): standing for standing in near}
        new = self._session.take_new_notices(list(notices))
        return "; ".join(wording.described(notices[each]) for each in new)

    def _note_idle_ceilings(self) -> None:
        """Tell the person of any ceiling that this session gives Forge no means to enforce."""
        context, host = self._budgets.context, self._host
        windows = [each.name for each in self._metered.request.plan.windows]
        for config in (budget.config for budget in self._budgets.all):
            if not host.names_subagents and config.table(SUBAGENT.table).keys() - {"max_count"}:
                context.note(
                    f"{host.title} does not say which subagent is at work, so of "
                    f"{config.source(SUBAGENT.table)} only max_count applies here"
                )
            for name in config.table("plan").keys() - {PERCENT.key, *windows} if windows else ():
                table = config.source(f'plan."{name}"')
                context.note(f"{table} limits nothing here. The plan has {' and '.join(windows)}")
        has_had_time = self._call.event == "SessionEnd" or not host.reports_plan
        if plans.VARIABLE in context.env and not windows and has_had_time:
            context.note(f"{host.title} reported no subscription, so {plans.FLAG} did not apply")


def for_person(*lines: str | None) -> str | None:
    """Return some lines as a host is to show them."""
    return joined(*(f"Forge: {printable(line)}" for line in lines if line))


def joined(*lines: str | None) -> str | None:
    """Return the lines that are not empty as one text, or None if there are none."""
    return "\n".join(filter(None, lines)) or None
