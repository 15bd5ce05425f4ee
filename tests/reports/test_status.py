"""`status` as a person reads it each day."""

from forge.reports.tables import width
from tests.support import configure, configure_personal, events, forge, printed_command, record


def status(flags=""):
    return [" ".join(line.split()) for line in forge(f"status {flags}").out.splitlines()]


def test_it_fits_80_columns_whatever_the_names_and_amounts():
    configure("[budget]\nmax_usd = 900000\nmax_tool_calls = 999999\n[session]\nmax_tokens = 5")
    configure_personal("[session]\nmax_usd = 1\n[monthly]\nmax_usd = 999999")
    for name in ("結済" * 20, "long-" * 30):
        record(f"--usd 912345.67 --tool-calls 1000000 --tokens 6 --session {name}", name)
        forge("grant --usd 5 --session", name, "--change", name)
    lines = forge("status --all").out.splitlines()
    assert max(map(width, lines)) == 80
    assert len({width(line) for line in lines if line.endswith("stopped")}) == 1


def test_it_leads_with_what_is_stopped_or_nearest_and_leaves_out_what_is_empty():
    configure("[budget]\nmax_usd = 10\nmax_tokens = 10\n[daily]\nmax_usd = 40")
    assert status() == ["Nothing has been spent yet."]
    for name, usd in (("low", 1), ("over", 11), ("near", 9)):
        record(f"--usd {usd}", name)
    titles = [line.partition(" █")[0].partition(" ░")[0] for line in status()[2:7]]
    assert titles == ["change over", "change near", "today", "change low", ""]


def test_old_changes_do_not_crowd_out_today_or_the_current_one(set_clock, monkeypatch):
    configure("[budget]\nmax_usd = 10\n[daily]\nmax_usd = 1000")
    set_clock("2027-05-01T12:00Z")
    for number in range(20):
        record("--usd 20", f"old-{number}")
    record("--usd 1", "mine")
    set_clock("2027-05-09T12:00Z")
    record("--usd 11", "running")
    monkeypatch.setenv("FORGE_CHANGE", "mine")
    shown = "\n".join(status())
    assert all(text in shown for text in ("change running", "change mine", "today"))
    assert "To see 15 more lines (15 stopped), add --all." in shown
    assert "\n".join(status("--all")).count("change old-") == 20


def test_a_session_says_what_it_works_on_and_shows_its_tighter_ceiling(either_store, set_clock):
    configure("[session]\nmax_usd = 20")
    configure_personal("[session]\nmax_usd = 10")
    set_clock("2027-05-01T09:14Z")
    record("--usd 5 --session 0199aa12-0000-7000-8000-000000000001", "checkout")
    set_clock("2027-05-01T12:00Z")
    assert status()[2:4] == [
        "session 0199aa12-0000 (personal) ████░░░░ 50% $5.00 of $10.00",
        "on checkout in shop, since 09:14",
    ]
    assert ["of $20.00" in "".join(status(flags)) for flags in ("", "--all")] == [False, True]


def test_its_command_lifts_the_stop_and_the_grant_is_shown(set_clock, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    configure("[budget]\nmax_usd = 8")
    set_clock("2027-05-01T09:14Z")
    record("--usd 9")
    assert forge(printed_command(forge("status").out, "grant --usd")).code == 0
    assert status()[3] == f"granted $2.00 at 09:14 (event {events('grant')[0]['id']})"
    assert not [line for line in status() if "stopped" in line or "forge grant" in line]


def test_the_forecast_goes_by_the_last_week_or_by_the_days_since_the_first_spend(set_clock):
    configure("[monthly]\nmax_usd = 100")
    set_clock("2027-06-20T12:00Z")
    record("--usd 10")
    assert status()[-1] == "This project has spent $10.00 this month."
    set_clock("2027-06-21T00:00Z")
    assert " ".join(status()).endswith("course for $110.00, which is over the ceiling of $100.00.")
    set_clock("2027-06-28T00:00Z")
    record("--usd 7")
    assert status()[-1] == "This project has spent $17.00 this month, on course for $20.00."


def test_each_actor_has_their_own_hourly_gauge(either_store, set_clock):
    configure('[actors."*".daily]\nmax_usd = 100')
    set_clock("2027-05-01T08:00Z")
    record("--usd 50 --actor cy")
    set_clock("2027-05-01T12:00Z")
    record("--usd 3 --actor ann")
    record("--usd 1 --actor bob")
    set_clock("2027-05-01T12:30Z")
    metrics = status("--format prometheus")
    for actor, rate in (("ann", "6.00"), ("bob", "2.00"), ("cy", "0.00")):
        labels = f'scope="actor_daily",project="{events()[0]["project"]}",actor="{actor}"'
        assert f"forge_budget_hourly_usd{{{labels}}} {rate}" in metrics
