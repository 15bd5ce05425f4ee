"""The personal budget's files are private, its alerts go where it says, and it never lapses."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import (
    configure,
    configure_personal,
    forge,
    forge_process,
    program,
    record,
    write,
)
from tests.support.agents import ClaudeSession, claude_row, is_refused


def open_to_others():
    folders = [Path.home() / name / "forge-budget" for name in (".config", ".local/state")]
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def test_new_personal_files_can_be_read_only_by_their_owner(repository):
    assert forge_process("init --global --no-hooks", umask=0).code == 0
    configure("[budget]\nmax_usd = 5")
    assert forge_process("hooks install claude --scope user", umask=0).code == 0
    session = ClaudeSession()
    session.log(claude_row("m", 10))
    session.tool()
    assert forge_process("budget record --usd 1", umask=0).code == 0
    assert open_to_others() == []


def test_an_earlier_personal_store_is_closed_at_the_next_write():
    configure_personal("[daily]\nmax_usd = 5")
    record("--usd 1")
    subprocess.run(["chmod", "-R", "go+rX", Path.home()], check=True)
    record("--usd 1")
    assert open_to_others() == []


def test_personal_alerts_go_only_to_the_personal_addresses(webhook):
    url = os.environ["FORGE_WEBHOOK_URL"]
    configure("[budget]\nmax_usd = 2")
    configure_personal("[daily]\nmax_usd = 1\n[breaker]\nmax_repeats = 1")
    session = ClaudeSession()
    assert [is_refused(session.tool()) for _ in range(2)] == [False, True]
    record("--usd 1.5")
    assert webhook.received() == []
    record("--usd 1")
    assert [post["forge"]["scope"] for post in webhook.received()] == ["change"]

    del os.environ["FORGE_WEBHOOK_URL"]
    configure_personal(f'[monthly]\nmax_usd = 3\n[alerts]\nto = ["{url}", "{url}/2"]')
    record("--usd 3", "other")
    assert [post["forge"]["scope"] for post in webhook.received()[1:]] == ["monthly", "monthly"]


@pytest.mark.parametrize(
    "alerts",
    [
        '[alerts]\nto = ["http://127.0.0.1:1/SECRET"]',
        '[Alerts]\nTO = "HTTP://127.0.0.1:1/SECRET"',
        '[alerts]\nto = ["json://127.0.0.1:1/SECRET"]',
        '[alerts]\nto = ["hooks.example.com/SECRET"]',
        "[alerts]\nto = [http://127.0.0.1:1/SECRET]",
        '[alerts]\nto = ["http://127.0.0.1:1/SECRET]',
        '[alerts."http://127.0.0.1:1/SECRET"]',
        '[alerts]\nto = [["http://127.0.0.1:1/SECRET"]]',
    ],
)
def test_no_address_is_ever_printed(alerts):
    configure_personal(f"[daily]\nmax_usd = 1\n{alerts}")
    commands = ["budget record --usd 2 --change c", "policy check", "doctor", "timeline --global"]
    commands += [f"policy show --global {style}" for style in ("", "--json", "--format toml")]
    printed = ["".join(forge(command)[1:]) for command in commands]
    assert "SECRET" not in "".join(printed)
    assert "forge.toml" in printed[0]


def test_a_project_takes_no_alerts_table():
    configure('[alerts]\nto = ["http://127.0.0.1:1/SECRET"]')
    refused = forge("policy check")
    assert (refused.code, "personal policy" in refused.err) == (2, True)


@pytest.mark.parametrize("text", ["", "# nothing\n"])
def test_a_new_session_is_told_that_the_personal_policy_is_empty(text):
    write(configure_personal(""), text)
    session = ClaudeSession(start=False)
    assert (
        "your personal ceilings do not apply" in session.hook("UserPromptSubmit")["systemMessage"]
    )


@pytest.mark.parametrize("name", ["", "forge-budget", "forge-budget/forge.toml"])
def test_a_personal_policy_behind_a_dangling_link_stops_new_sessions(name):
    configure_personal("[daily]\nmax_usd = 5")
    record("--usd 1")
    path = Path.home() / ".config" / name
    shutil.move(path, Path.home() / "moved")
    path.symlink_to("unmounted")
    reply = ClaudeSession().tool()
    assert "a link to a file that is missing" in reply["stopReason"]


@pytest.mark.parametrize(
    ("closed", "has_policy"),
    [(".config/forge-budget", True), (".config", True), (".config", False)],
)
def test_a_personal_policy_in_a_closed_folder_stops_new_sessions(closed, has_policy):
    (Path.home() / ".config").mkdir()
    if has_policy:
        configure_personal("[daily]\nmax_usd = 5")
        record("--usd 1")
    # Permissions bind root only once it has given up its right to override them.
    limit = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    hook = [*(limit if os.geteuid() == 0 else ()), "forge", "hooks", "run", "claude"]
    payload = ClaudeSession(start=False).payload("UserPromptSubmit")
    (Path.home() / closed).chmod(0)
    done = subprocess.run(hook, input=payload, capture_output=True, text=True, check=True)
    (Path.home() / closed).chmod(0o700)
    assert ("cannot be read" in done.stdout) == has_policy
