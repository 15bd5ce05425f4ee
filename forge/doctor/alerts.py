"""Delivers the alerts that wait, and says why an address does not get them."""

from collections.abc import Iterator

from forge.budget.budgets import Budgets, OpenBudget
from forge.core import clock, events
from forge.core.errors import ForgeError, describe
from forge.hosts.install.setup import Finding
from forge.store import alerts
from forge.store.courier import Errand
from forge.timeline import sending
from forge.timeline.writing import emit
from forge.timeouts import wait_until

_CHECK_IT = "check that address and its receiver, then run: forge doctor"


def deliver_alerts(budget: OpenBudget) -> Iterator[Finding]:
    """Deliver a budget's alerts now, and yield what still waits."""
    addresses, context = budget.alert_addresses, budget.context
    if not addresses.urls:
        return

    def no_one_is_sending() -> bool:
        return all(each.spender.get("state") != "sending" for each in budget.store.holds())

    try:
        wait_until(no_one_is_sending, alerts.TURN_SECONDS, pause=0.1)
        with budget.store.transaction() as transaction:
            turns, blocking = alerts.take_turns(transaction, addresses, context.now(), insists=True)
            transaction.append([])
        failures = Errand(budget.place, addresses, turns).run(context)
    except (ForgeError, OSError) as error:
        yield Finding("warning", f"alerts could not be sent: {describe(error)}", "repair the store")
        return
    for number, cause in failures.items():
        yield Finding("warning", f"alerts wait for {addresses.name(number)}: {cause}", _CHECK_IT)
    zone = budget.config.settings.timezone
    for hold in blocking:
        name, until = addresses.name(hold.spender["address"]), clock.local(hold.expires_at, zone)
        cause = hold.spender.get("cause") or "they are being sent"
        fix = f"after {until} {zone}, run: forge doctor"
        yield Finding("warning", f"alerts wait for {name}: {cause}", fix)
    if not (failures or blocking):
        yield Finding("ok", f"no alert is waiting for {addresses.source}")


def send_test_alerts(budgets: Budgets, change: str) -> Iterator[Finding]:
    """Send a message to every address of some budgets. Nothing is stored."""
    draft = events.draft(sending.TEST, change) | {"message": "alerts reach this address"}
    for budget in budgets.all:
        ((alert, _),) = emit([draft], budget.origin, budget.context.timestamp())
        addresses = budget.alert_addresses
        for number, url in zip(addresses.numbers(), addresses.urls, strict=True):
            name = addresses.name(number)
            if failure := sending.send(url, [alert], only_web=addresses.only_web):
                text = f"the test alert did not reach {name}: {failure.cause}"
                yield Finding("failure", text, f"{_CHECK_IT} --test-alert")
            else:
                yield Finding("ok", f"the test alert reached {name}")
    if not any(budget.alert_addresses.urls for budget in budgets.all):
        fix = "put one under [alerts] in your personal policy, or set FORGE_WEBHOOK_URL"
        yield Finding("failure", "there is no address to send an alert to", fix)
