"""Check that enforcement is really on, and give the fix for each finding.

Usage:
  forge doctor [options]

Exits 0 if nothing fails, 3 if the store does, and otherwise 2. Like any write, it also
rebuilds a lost index and delivers the spend and the alerts that wait.

Options:
  --repair          On PostgreSQL, rebuild wrong totals and send what a restored database lacks.
  --test-alert      Only send a test alert to every address, and say which it reached.
  --change NAME     The change whose ceilings to look at. Default: the current one.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print an array of findings.

Example:
  forge doctor
"""

from forge.cli.arguments import Arguments
from forge.cli.common import chosen_budgets, selected_change
from forge.cli.console import Console, Exit
from forge.core.text import printable
from forge.doctor.alerts import send_test_alerts
from forge.doctor.checks import examine

_LABELS = {"ok": "ok", "warning": "warn", "failure": "FAIL"}


def run(arguments: Arguments, console: Console) -> int:
    """Print every finding, and exit according to the worst."""
    # The doctor shows every note as a finding, so none is printed again at the end.
    quiet = Console(console.context.with_own_notes(), None, None)
    budgets, change = chosen_budgets(arguments, quiet), selected_change(arguments)
    if arguments["test_alert"]:
        findings = [("alerts", each) for each in send_test_alerts(budgets, change or "test")]
    else:
        findings = list(examine(budgets, change, repair=arguments["repair"]))
    if arguments["json"]:
        console.out_json([{"topic": topic, **finding._asdict()} for topic, finding in findings])
    else:
        for topic, (level, text, fix) in findings:
            console.out(f"{_LABELS[level]:<5} {topic:<9} {printable(text)}")
            if fix:
                console.out(f"{'':<15} fix: {printable(fix)}")
    failed = {topic for topic, finding in findings if finding.level == "failure"}
    if "store" in failed:
        return Exit.NO_VERDICT
    return Exit.BAD_INPUT if failed else Exit.OK
