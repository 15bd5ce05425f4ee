"""Each known cause keeps a real host from being stopped just when the doctor names it."""

import json
from pathlib import Path

import pytest

from tests.support import configure, forge, rig, run_git, totals, write

pytestmark = pytest.mark.slow

CEILING, TURNS = 1, 3
#: Lays a folder over /etc, for this process and its children alone.
PRIVATE_ETC = """
mount -t tmpfs none ~/layers
mkdir ~/layers/upper ~/layers/work
mount -t overlay none -o "lowerdir=/etc,upperdir=$HOME/layers/upper,workdir=$HOME/layers/work" /etc
cp -R ~/etc/. /etc
"""
CLAUDE, COPILOT = "claude-code/managed-settings.json", "github-copilot/managed-settings.json"
LOCKS = [
    ("claude", CLAUDE, '{"allowManagedHooksOnly": true}', "allowManagedHooksOnly"),
    (
        "claude",
        "claude-code/managed-settings.d/10-lock.json",
        '{"strictPluginOnlyCustomization": ["hooks"]}',
        "strictPluginOnlyCustomization",
    ),
    ("copilot", COPILOT, '{"allowManagedHooksOnly": true}', "allowManagedHooksOnly"),
    ("copilot", COPILOT, '{"strictPluginOnlyCustomization": true}', "strictPluginOnly"),
    ("codex", "codex/requirements.toml", "allow_managed_hooks_only = true", "allow_managed_hooks"),
]


@pytest.fixture
def drive(repository):
    """Runs the doctor and then a host that has user hooks. `faults` is what the doctor found."""
    configure(f"[budget]\nmax_tool_calls = {CEILING}")
    home = Path.home()

    def run(host, *, etc=None, managed=False, edit=lambda: None, **scenario):
        forge(f"hooks install {host} --scope user")
        edit()
        for name in ("layers", "etc"):
            (home / name).mkdir(exist_ok=True)
        for name, text in (etc or {}).items():
            write(home / "etc" / name, text)
        script = PRIVATE_ETC if etc or managed else ""
        script += f"forge hooks install {host} --scope managed >&2\n" * managed
        script += 'forge doctor --json >~/doctor || true\nexec "$@"'
        wrap = ["unshare", "--mount", "sh", "-ec", script, "sh"]
        done = rig.drive(host, repository, home, turns=TURNS, wrap=wrap, **scenario)
        found = [
            each for each in json.loads((home / "doctor").read_text()) if each["topic"] == host
        ]
        done.faults = "\n".join(
            f"{each['level']}: {each['text']} -> {each['fix']}" for each in found if each["fix"]
        )
        return done

    return run


def claude_settings(**values):
    path = Path.home() / ".claude/settings.json"
    return lambda: write(path, json.dumps(json.loads(path.read_text()) | values))


def assert_named(run, *words):
    assert run.faults.startswith("failure: ")
    assert [word for word in words if word not in run.faults] == []


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "opencode", "pi", "copilot"])
def test_a_healthy_host_passes_with_no_warning(drive, host):
    run = drive(host)
    assert (run.tools, run.faults) == (CEILING, "")


def test_one_mistyped_value_makes_claude_skip_the_file(drive):
    run = drive("claude", edit=claude_settings(cleanupPeriodDays="30"))
    assert run.tools == TURNS
    assert_named(run, "cleanupPeriodDays", ".claude/settings.json")


def test_a_fault_that_leaves_claudes_hooks_in_force_is_none_of_forges(drive):
    write(".claude/settings.json", '{"model": 3}')
    run = drive("claude", edit=claude_settings(permissions={"allow": ["bash("]}))
    assert (run.tools, run.faults) == (CEILING, "")


@pytest.mark.parametrize("place", ["shell", "settings"])
@pytest.mark.parametrize("name", ["SIMPLE", "SAFE_MODE", "RESTRICTED", "SKIP_PROMPT_HISTORY"])
def test_a_variable_keeps_claudes_tokens_from_being_counted(drive, name, place):
    env = {f"CLAUDE_CODE_{name}": "1"}
    run = drive(
        "claude", **{"env": env} if place == "shell" else {"edit": claude_settings(env=env)}
    )
    if (name, place) == ("RESTRICTED", "settings"):  # Claude Code takes no notice of it there.
        assert (run.tools, totals("main").tokens, run.faults) == (CEILING, run.tokens, "")
    else:
        assert (run.tokens > 0, totals("main").tokens) == (True, 0)
        assert_named(run, *env, place)


@pytest.mark.parametrize(("host", "file", "text", "key"), LOCKS)
def test_managed_settings_shut_out_all_but_managed_hooks(drive, host, file, text, key):
    run = drive(host, etc={file: text})
    assert run.tools == TURNS
    assert_named(run, key, f"forge hooks install {host} --scope managed")


@pytest.mark.parametrize(("host", "file", "text"), [lock[:3] for lock in LOCKS])
def test_managed_hooks_pass_under_such_settings(drive, host, file, text):
    run = drive(host, etc={file: text}, managed=True)
    assert (run.tools, run.faults) == (CEILING, "")


@pytest.mark.parametrize(
    ("host", "file", "text", "key"),
    [
        ("claude", CLAUDE, '{"disableAllHooks": true}', "disableAllHooks"),
        ("codex", "codex/requirements.toml", "[features]\nhooks = false", "features.hooks"),
        (
            "gemini",
            "gemini-cli/settings.json",
            '{"hooksConfig": {"enabled": false}}',
            "hooksConfig",
        ),
    ],
)
def test_managed_settings_can_switch_every_hook_off(drive, host, file, text, key):
    run = drive(host, etc={file: text}, managed=True)
    assert run.tools == TURNS
    assert_named(run, key)


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "copilot"])
def test_managed_hooks_work_alone(drive, host):
    run = drive(host, managed=True, edit=lambda: forge("uninstall"))
    assert (run.tools, run.faults) == (CEILING, "")
    assert host == "codex" or len(run.requests) == CEILING + 1  # No hook can end `codex exec`.


@pytest.mark.parametrize("host", ["claude", "copilot"])
def test_a_repository_cannot_switch_managed_hooks_off(drive, host):
    write(".claude/settings.json", '{"disableAllHooks": true}')
    run = drive(host, managed=True, env={"CLAUDE_CODE_SIMPLE": "1"})
    assert (run.tools, run.faults) == (CEILING, "")


def test_variables_that_claude_overrules_are_no_fault(drive):
    write(".claude/settings.json", '{"env": {"CLAUDE_CODE_SIMPLE": "1"}}')
    edit = claude_settings(env={"CLAUDE_CODE_SAFE_MODE": "0"})
    run = drive("claude", edit=edit, env={"CLAUDE_CODE_SAFE_MODE": "1"})
    assert (run.tools, run.faults) == (CEILING, "")


def test_a_key_that_codex_does_not_know_is_named(drive):
    write(Path.home() / ".codex/hooks.json", '{"$schema": "x"}')
    run = drive("codex")
    assert run.tools == TURNS
    assert_named(run, "$schema", ".codex/hooks.json")


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "opencode", "pi", "copilot"])
def test_a_host_whose_forge_has_gone_is_stopped_and_names_the_file(drive, host):
    def remove_forge():
        for path in Path.home().rglob("*.js*"):
            text = path.read_text().replace("/launch.py", "/gone.py")
            write(path, text.replace("/bin/forge-budget", "/gone/forge-budget"))

    run = drive(host, edit=remove_forge)
    assert run.tools == 0
    if host != "codex":  # Only its terminal UI shows a hook's words.
        unwrapped = "".join((run.out + run.err).split())  # Copilot breaks lines anywhere.
        assert f"removeitshooksfrom{Path.home()}" in unwrapped
    assert "hooks run" not in run.out + run.err
    assert_named(run, "cannot be found")


@pytest.mark.parametrize("host", ["claude", "gemini"])
def test_a_stop_shows_no_shell_script(drive, host):
    run = drive(host)
    assert "BUDGET EXCEEDED" in run.out + run.err
    assert "hooks run" not in run.out + run.err


def test_codexs_own_switch_is_named(drive):
    write(".codex/config.toml", "[features]\nhooks = false")
    run = drive("codex")
    assert run.tools == TURNS
    assert_named(run, "config.toml sets features.hooks")


@pytest.mark.parametrize("name", ["SIMPLE", "SAFE_MODE", "RESTRICTED", "SKIP_PROMPT_HISTORY"])
def test_run_does_not_start_claude_under_such_a_variable(drive, repository, name):
    forge("hooks install claude --scope user")
    scenario = {"wrap": ["forge", "budget", "run", "--"], "env": {f"CLAUDE_CODE_{name}": "1"}}
    run = rig.drive("claude", repository, Path.home(), turns=TURNS, **scenario)
    assert (run.code, run.requests) == (3, [])
    assert f"CLAUDE_CODE_{name} is set" in run.err


@pytest.mark.parametrize("tidying", ["git stash -u", "git clean -fd"])
def test_an_agent_cannot_tidy_its_new_hooks_away(drive, repository, tidying):
    run_git("add", "forge.toml")
    run_git("commit", "-qm", "budget")
    forge("hooks install codex")
    run = rig.drive("codex", repository, Path.home(), turns=1, suffix=f"; {tidying}")
    assert (run.tools, Path(".codex/hooks.json").exists()) == (0, True)
    assert "which is not committed" in run.out + run.err
