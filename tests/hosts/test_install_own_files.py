"""Installing and diagnosing the files through which OpenCode, pi and Copilot CLI reach Forge."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from forge.core.context import Context
from forge.hosts import host_named
from forge.hosts.install.diagnosis import diagnose
from forge.hosts.install.installer import Installer
from forge.project.roots import find_project
from tests.support import (
    REPOSITORY,
    commit_policy,
    configure,
    forge,
    program,
    run_git,
    totals,
    write,
)

FILES = {
    "opencode": (".opencode/plugins/forge-budget.js", ".config/opencode/plugins/forge-budget.js"),
    "pi": (".pi/extensions/forge-budget.js", ".pi/agent/extensions/forge-budget.js"),
    "copilot": (".github/hooks/forge-budget.json", ".copilot/hooks/forge-budget.json"),
}
ALLOW = '[settings]\non_error = "allow"\n'
ANSWERS_ONCE = 'mkdir ~/answered && exec forge "$@"'
#: Plays OpenCode: loads a plugin, asks it about some tools, and prints why any was refused.
CALLS = """
const { ForgeBudget } = await import(process.argv[1]);
const client = { session: { get: async () => ({ data: {} }) }, tui: { showToast: async () => {} } };
const hooks = await ForgeBudget({ client, directory: process.cwd() });
const call = { tool: "bash", sessionID: "s" };
for (let left = Number(process.argv[2]); left; left--) {
  await hooks["tool.execute.before"](
    { ...call, callID: `c${left}` }, { args: { command: "$(touch injected)" } })
    .catch((error) => console.log(error.message));
}
"""


def failures(host):
    context = Context.of_process()
    findings = diagnose(Installer(host_named(host), find_project(context), context))
    return " ".join(finding.text for finding in findings if finding.level == "failure")


def released_plugin(host):
    return (REPOSITORY / f"tests/formats/0c93d3d/hooks/shop/dot-{FILES[host][0][1:]}").read_text()


def trust(folder):
    write(Path.home() / ".pi/agent/trust.json", json.dumps({str(folder): True}))
    config = json.dumps({"site": "https://example.com", "trustedFolders": [str(folder)]})
    write(Path.home() / ".copilot/config.json", f"// A comment.\n{config}")


@pytest.fixture
def ask_plugin(tmp_path, monkeypatch):
    """Installs the user's plugin for a Forge whose program is this shell script, and asks it."""

    def ask(script, calls=1, **options):
        own = write(tmp_path / "it's $(odd) `bin`/forge-budget", f"#!/bin/sh\n{script}")
        own.chmod(0o755)
        monkeypatch.setattr(sys, "argv", [str(own)])
        forge("hooks install opencode --scope user")
        shutil.rmtree(Path.home() / "answered", ignore_errors=True)  # Installing tries the hook.
        text = (Path.home() / FILES["opencode"][1]).read_text()
        seconds = '"timeoutSeconds": 0.2' if "sleep" in script else '"timeoutSeconds": 60'
        module = write(tmp_path / "plugin.mjs", text.replace('"timeoutSeconds": 10', seconds))
        if not script:
            own.unlink()
        command = [program("node"), "--input-type=module", "-e", CALLS, str(module), str(calls)]
        options = {"capture_output": True, "text": True, "timeout": 120, **options}
        return subprocess.run(command, check=True, **options)

    return ask


@pytest.mark.parametrize("host", FILES)
@pytest.mark.parametrize("scope", ["project", "user"])
def test_install_can_be_repeated_and_undone(host, scope):
    path = Path(FILES[host][0]) if scope == "project" else Path.home() / FILES[host][1]
    assert f"hooks run {host}" in forge(f"hooks install {host} --scope {scope} --dry-run").out
    assert not path.exists()
    forge(f"hooks install {host} --scope {scope}")
    assert (os.path.dirname(sys.executable) in path.read_text()) == (scope == "user")
    assert "Already installed" in forge(f"hooks install {host} --scope {scope}").out
    context = Context.of_process()
    assert path.absolute() in host_named(host).protected_files(find_project(context), context)
    forge(f"hooks uninstall {host} --scope {scope}")
    assert not path.exists()


@pytest.mark.parametrize("host", FILES)
def test_strict_hooks_stay_strict(host):
    forge(f"hooks install {host} --strict")
    assert "stay strict" in forge(f"hooks install {host}").err
    assert "not enforced" not in Path(FILES[host][0]).read_text()


@pytest.mark.parametrize("host", FILES)
def test_the_doctor_finds_an_edited_file_and_install_repairs_it(repository, host):
    trust(repository.parent)
    forge(f"hooks install {host}")
    path = Path(FILES[host][0])
    for content in (path.read_text().replace("PreToolUse", "Other"), b"\xff", ""):
        write(path, content)
        assert "was edited" in failures(host)
        forge(f"hooks install {host}")
        assert not failures(host)


@pytest.mark.parametrize("host", ["pi", "copilot"])
def test_the_doctor_fails_a_folder_that_is_not_trusted_unless_the_user_has_hooks(repository, host):
    assert "trust" in forge(f"hooks install {host}").out
    assert "does not trust" in failures(host)
    forge(f"hooks install {host} --scope user")
    assert not failures(host)


@pytest.mark.parametrize("host", FILES)
def test_only_pi_misses_the_projects_hooks_from_a_subfolder(repository, monkeypatch, host):
    trust(repository)
    forge(f"hooks install {host}")
    monkeypatch.chdir(write("src/file", "").parent)
    assert ("does not load" in failures(host)) == (host == "pi")


@pytest.mark.parametrize(
    ("host", "file", "content", "cause"),
    [
        ("pi", ".pi/settings.json", '{"extensions": ["!*.js"]}', "switches the extension off"),
        ("pi", ".pi/settings.json", "{", "is not valid JSON"),
        ("copilot", ".github/copilot/settings.json", '{"disableAllHooks": true,}', "disableAll"),
    ],
)
def test_the_doctor_finds_settings_that_switch_forge_off(repository, host, file, content, cause):
    forge(f"hooks install {host} --scope user")
    write(file, content)
    assert cause in failures(host)
    context = Context.of_process()
    assert repository / file in host_named(host).protected_files(find_project(context), context)


@pytest.mark.parametrize("host", ["opencode", "pi"])
def test_the_doctor_only_warns_of_a_released_plugin_unless_it_was_edited(repository, host):
    trust(repository)
    path = write(FILES[host][0], released_plugin(host))
    assert not failures(host)
    assert "comes from an earlier Forge" in forge("doctor").out
    write(path, path.read_text().replace("PreToolUse", "Other"))
    assert "was edited" in failures(host)


def test_a_released_plugin_still_obeys_forge(tmp_path):
    configure("[budget]\nmax_tool_calls = 1")
    module = write(tmp_path / "plugin.mjs", released_plugin("opencode"))
    command = [program("node"), "--input-type=module", "-e", CALLS, module, "2"]
    assert subprocess.check_output(command, text=True).count("BUDGET EXCEEDED") == 1


@pytest.mark.parametrize(
    ("version", "variable", "cause"),
    [
        ("1.18.33", "OPENCODE_PURE", "OPENCODE_PURE is set"),
        ("2.2.5", "OPENCODE_CONFIG_PROJECT_DISABLE", "PROJECT_DISABLE is set"),
        ("2.2.5", "OPENCODE_PURE", "^$"),
        ("1.1.65", "OTHER", "does not start with this plugin"),
        ("3.0.0", "OTHER", "is newer than"),
    ],
)
def test_the_doctor_fails_an_opencode_that_would_skip_the_plugin(
    tmp_path, monkeypatch, version, variable, cause
):
    forge("hooks install opencode")
    write(tmp_path / "bin/opencode", f"#!/bin/sh\necho {version}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv(variable, "1")
    assert re.search(cause, failures("opencode"))


def test_a_plugin_reaches_forge_at_an_odd_path_and_runs_none_of_its_input(ask_plugin):
    configure("[budget]\nmax_tool_calls = 0")
    assert "BUDGET EXCEEDED" in ask_plugin('exec forge "$@"').stdout
    assert totals("default").tool_calls == 1
    assert not Path("injected").exists()


@pytest.mark.parametrize("script", ["", "exit 1", "echo nonsense", "echo []", "exec sleep 3"])
@pytest.mark.parametrize(("policy", "stops"), [(None, False), ("", True), (ALLOW, True)])
def test_a_plugin_that_never_got_an_answer_stops_under_a_policy(ask_plugin, script, policy, stops):
    if policy is not None:
        configure(policy)
    done = ask_plugin(script, cwd=write("src/file", "").parent)
    assert ("STOP" in done.stdout) == stops
    assert "Forge could not check the budget" in done.stderr


@pytest.mark.parametrize(("policy", "stops"), [(None, False), ("", True), (ALLOW, False)])
def test_a_plugin_follows_the_on_error_of_forges_last_answer(ask_plugin, policy, stops):
    if policy is not None:
        configure(policy)
    done = ask_plugin(ANSWERS_ONCE, calls=2)
    assert done.stdout.count("STOP") == stops
    assert "Forge could not check the budget" in done.stderr


@pytest.mark.parametrize("script", ["", ANSWERS_ONCE])
def test_a_project_cannot_lift_the_personal_on_error(ask_plugin, script):
    configure(ALLOW)
    write(Path.home() / ".config/forge-budget/forge.toml", "[daily]\nmax_usd = 5")
    assert "STOP" in ask_plugin(script, calls=2).stdout


@pytest.mark.parametrize(("script", "stops"), [("exit 1", 2), (ANSWERS_ONCE, 1)])
def test_the_work_tree_cannot_lift_the_on_error_of_a_ref(ask_plugin, repository, script, stops):
    commit_policy("[budget]\nmax_usd = 5")
    configure(ALLOW)
    env = {**os.environ, "FORGE_POLICY_REF": "main"}
    assert ask_plugin(script, calls=2, env=env).stdout.count("STOP") == stops
    os.remove("forge.toml")
    assert "STOP" in ask_plugin("exit 1", env=env).stdout


@pytest.mark.parametrize("name", ["forge.toml", ".git"])
def test_a_plugin_opens_no_file_of_the_repository(ask_plugin, name):
    os.mkdir("clone")
    os.mkfifo(f"clone/{name}")
    assert "STOP" in ask_plugin("", cwd="clone").stdout


def test_a_plugin_finds_the_budget_of_a_worktree_or_a_variable(ask_plugin, repository, tmp_path):
    assert "STOP" in ask_plugin("", env={**os.environ, "FORGE_MAX_USD": "1"}).stdout
    configure("")
    run_git("worktree", "add", "-q", str(tmp_path / "other"))
    assert "STOP" in ask_plugin("", cwd=tmp_path / "other").stdout
