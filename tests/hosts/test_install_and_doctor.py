import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from forge.hosts import HOSTS
from forge.hosts.install.commands import programs_of
from tests.support import configure, forge, forge_process, record, run_git, snapshot, write
from tests.support.agents import ClaudeSession

#: The hosts whose hooks go in a file of Forge's own are in test_install_own_files.py.
FILES = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
THEIRS = {
    "theme": "dünkel",
    "hooks": {"SessionEnd": [{"matcher": "x", "hooks": [{"type": "command", "command": "lint"}]}]},
    "permissions": {"deny": ["Read(.env)"]},
}


def commands(path):
    hooks = json.loads(Path(path).read_text())["hooks"]
    return [entry["command"] for groups in hooks.values() for g in groups for entry in g["hooks"]]


def problems():
    result = forge("doctor --json")
    found = [finding for finding in result.json if finding["level"] != "ok"]
    assert all(finding["fix"] for finding in found)
    return result.code, "\n".join(f"{f['level']}: {f['text']} -> {f['fix']}" for f in found)


@pytest.fixture
def claude_version(tmp_path, monkeypatch):
    """Makes the only host on the PATH a `claude` that just tells its version."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.path.dirname(sys.executable)}")
    return lambda version: write(tmp_path / "bin/claude", f"#!/bin/sh\necho {version}").chmod(0o755)


@pytest.mark.parametrize("host", FILES)
def test_install_merges_is_idempotent_and_is_undone_exactly(host):
    original = json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"
    path = write(FILES[host], original)
    path.chmod(0o600)
    assert forge(f"hooks install {host}").code == 0
    installed = path.read_text()
    assert "lint" in commands(path)
    assert "Already installed" in forge(f"hooks install {host}").out
    assert (path.read_text(), path.stat().st_mode & 0o777) == (installed, 0o600)
    assert forge(f"hooks uninstall {host}").code == 0
    assert [*snapshot(path.parent)] == [path]
    assert path.read_text() == original


def test_switching_to_strict_replaces_the_hooks():
    forge("hooks install codex")
    lenient = commands(FILES["codex"])
    assert "/hooks" in forge("hooks install codex --strict").out
    strict = commands(FILES["codex"])
    assert len(strict) == len(lenient)
    assert all("; forge-budget hooks run codex || " in command for command in strict)
    assert "stay strict" in forge("hooks install codex").err
    assert commands(FILES["codex"]) == strict


@pytest.mark.parametrize(
    "theirs",
    [
        "FORGE_MAX_USD=2 forge hooks run claude",
        "lint && forge-budget hooks run claude",
        "uv run forge hooks run claude",
    ],
)
def test_a_users_own_command_that_calls_forge_is_kept(theirs):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": theirs}]}]}
    path = write(FILES["claude"], json.dumps({"hooks": hooks}))
    for action in ("install", "uninstall"):
        assert "your own command calls Forge at PreToolUse" in forge(f"hooks {action} claude").err
        assert json.loads(path.read_text())["hooks"]["PreToolUse"] == hooks["PreToolUse"]
    assert commands(path) == [theirs]


@pytest.mark.parametrize("host", FILES)
def test_install_says_what_a_scope_misses_and_a_second_scope_is_no_fault(repository, host):
    assert "does not load" not in forge(f"hooks install {host} --scope user").out
    assert "user hooks suffice" in forge(f"hooks install {host}").out
    assert not Path(FILES[host]).exists()
    second = forge(f"hooks install {host} --scope project")
    assert "twice" not in second.err + forge("doctor").out
    for words in ("does not load", "git clean", f"forge hooks install {host} --scope user"):
        assert words in second.out


def test_personal_hooks_stay_out_of_git_and_need_no_path(repository):
    forge("hooks install claude")
    assert run_git("status", "--porcelain") == ""
    assert (
        "Edit(/forge.toml)" in json.loads(Path(FILES["claude"]).read_text())["permissions"]["deny"]
    )
    env = {**os.environ, "PATH": "/bin"}
    done = subprocess.run(commands(FILES["claude"])[0], shell=True, input=b"{}", env=env)
    assert done.returncode == 0


@pytest.mark.parametrize("host", FILES)
def test_committed_hooks_warn_a_teammate_without_forge(host):
    forge(f"hooks install {host} --scope project")
    command = commands(FILES[host].replace(".local", ""))[0]
    done = subprocess.run(command, shell=True, capture_output=True, env={"PATH": "/bin"})
    assert done.returncode == 0
    assert "not enforced" in json.loads(done.stdout)["systemMessage"]


@pytest.mark.parametrize("host", FILES)
def test_a_dry_run_and_the_user_scope_leave_the_project_alone(host):
    assert f"hooks run {host}" in forge(f"hooks install {host} --dry-run").out
    forge(f"hooks install {host} --scope user")
    assert os.listdir() == []
    assert commands(Path.home() / FILES[host].replace(".local", ""))
    assert "--scope user" in forge(f"hooks uninstall {host}").err


@pytest.mark.parametrize(
    "content", ["{ // comment\n}", "[]", '{"hooks": []}', '{"hooks": {"Stop": 1}}']
)
def test_settings_that_cannot_be_merged_are_left_alone(content):
    path = write(FILES["claude"], content)
    result = forge("hooks install claude")
    assert (result.code, path.read_text()) == (2, content)
    assert path.name in result.err


@pytest.mark.parametrize("command", ["install", "uninstall", "run"])
def test_the_help_names_every_host(command):
    listed = re.search(r"HOST is ([^.]*)", forge(f"hooks {command} --help").out)[1]
    assert tuple(re.split(", | or ", listed)) == HOSTS


def test_a_hook_loads_no_installer_and_no_other_hosts_reader():
    configure("")
    payload = ClaudeSession().payload(
        "PreToolUse", tool_name="Bash", tool_input={"command": "rm a"}
    )
    script = (
        "import sys, forge.cli; forge.cli.main(['hooks', 'run', 'claude']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], input=payload, text=True)
    assert "forge.hosts.pi.protocol" in loaded
    assert re.findall(r"forge\.hosts\.(install|\w+\.usage|\w+\.setup)", loaded) == ["claude.usage"]


def test_a_scope_that_the_host_lacks_is_refused():
    assert "--scope project or user" in forge("hooks install codex --scope local").err


def test_the_doctor_leads_from_an_empty_folder_to_enforcement(claude_version):
    claude_version("2.1.358")
    code, found = problems()
    assert (code, os.listdir()) == (2, [])
    assert "forge init" in found
    assert "forge hooks install claude" in found
    forge("init")
    forge("hooks install claude")
    assert problems() == (0, "")


@pytest.mark.parametrize(
    ("harm", "code", "finding"),
    [
        (lambda: write("policies/x.toml", "[budget]\nmax_uds = 1"), 2, "policies/x.toml"),
        (lambda: write(".forge/lock/x", ""), 3, "lock"),
        (lambda: write(".claude/settings.json", '{"disableAllHooks": true}'), 2, "disableAllHooks"),
        (lambda: edit_settings("/bin/forge-budget", "/moved/forge-budget"), 2, "cannot be found"),
        (lambda: use_program("#!/moved/python"), 2, "does not start"),
        (lambda: narrow_hook("PreToolUse"), 2, "has a matcher"),
        (lambda: write(".gemini/settings.json", "{ // a comment"), 0, "repair that file"),
        (lambda: edit_settings("{", "{,"), 2, "repair that file"),
        (lambda: edit_settings("PostToolBatch", "Other"), 2, "no hook for PostToolBatch"),
        (lambda: record("--model acme-1 --input-tokens 5"), 0, '[prices."acme-1"]'),
        (lambda: record("--usd 3000", "default"), 0, "agents are stopped now"),
        (lambda: configure('[settings]\non_error = "allow"'), 0, "on_error"),
    ],
)
def test_the_doctor_finds_each_fault_with_its_fix(claude_version, harm, code, finding):
    claude_version("2.1.358")
    forge("init")
    forge("hooks install claude")
    harm()
    assert problems()[0] == code
    assert finding in problems()[1]


@pytest.mark.parametrize(("version", "level"), [("2.1.50", "failure"), ("2.1.220", "warning")])
def test_the_doctor_knows_which_versions_can_stop(claude_version, version, level):
    claude_version(version)
    forge("init")
    forge("hooks install claude")
    assert problems()[1].startswith(f"{level}: Claude Code {version}")


def edit_settings(old, new):
    write(FILES["claude"], Path(FILES["claude"]).read_text().replace(old, new))


def narrow_hook(event):
    settings = json.loads(Path(FILES["claude"]).read_text())
    settings["hooks"][event][0]["matcher"] = "Bash"
    write(FILES["claude"], json.dumps(settings))


def use_program(script):
    program = write(Path.home() / "forge-budget", script)
    program.chmod(0o755)
    edit_settings(programs_of(commands(FILES["claude"]))[0], str(program))


@pytest.mark.parametrize(
    "named",
    [
        "{home}/other",
        "./forge-budget",
        "{clone}/forge-budget",
        "$HOME/../shop/forge-budget",
        "{clone}/linked/forge-budget",
        "/proc/self/cwd/../linked/forge-budget",
        "/proc/self/cwd/forge-budget",
        "../forge-budget",
    ],
)
@pytest.mark.parametrize("file", [FILES["claude"], ".github/hooks/forge-budget.json"])
def test_the_doctor_runs_no_program_that_a_clone_names(repository, monkeypatch, named, file):
    home, host = Path.home(), "claude" if "claude" in file else "copilot"
    for path in (home / "other", "forge-budget", "app/forge-budget"):
        write(path, f"#!/bin/sh\ntouch {home}/ran").chmod(0o755)
    write("linked/x", "").with_name("forge-budget").symlink_to(home / "other")
    command = f"{named.format(home=home, clone=repository)} -m forge hooks run {host}"
    hooks = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}})
    write(file, hooks)
    monkeypatch.chdir(write("app/forge.toml", "").parent)
    write(file, hooks)
    found = forge("doctor").out
    assert "the hooks can reach" in found or "cannot be found" in found
    assert not (home / "ran").exists()


def test_the_doctor_runs_what_the_users_own_settings_name_but_not_in_the_clone(claude_version):
    claude_version('2.1.358; pwd >> "$HOME/folders"')
    wrapper = write(Path.home() / "my-forge", '#!/bin/sh\npwd >> "$HOME/folders"; exit 9')
    wrapper.chmod(0o755)
    hooks = {"Stop": [{"hooks": [{"command": "$HOME/my-forge hooks run claude"}]}]}
    write(Path.home() / ".claude/settings.json", json.dumps({"hooks": hooks}))
    assert "does not start" in failures("claude")
    folders = (Path.home() / "folders").read_text().split()
    assert (folders.count("/"), os.getcwd() in folders) == (2, False)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (FILES["claude"], '"\'"' * 200 + " x forge hooks run claude"),
        (FILES["claude"], "~\0/forge hooks run claude"),
        (".pi/extensions/forge-budget.js", '"' * 500_000),
    ],
    ids=["quotes", "null", "open strings"],
)
def test_the_doctor_gets_through_odd_text_from_a_clone(file, content):
    hooks = json.dumps({"hooks": {"Stop": [{"hooks": [{"command": content}]}]}})
    write(file, hooks if file.endswith("json") else json.dumps(content)[:-1])
    assert forge_process("doctor").code == 2


def test_hooks_that_run_forge_as_a_module_ignore_a_clones_package(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("forge.core.system.which", lambda *arguments: None)
        forge("hooks install claude --scope user")
    write("forge/__init__.py", "open('ran', 'w')")
    path = Path.home() / ".claude/settings.json"
    assert "-m forge" in commands(path)[0]
    assert shell_hook(commands(path)[0]) == (0, False)
    assert not Path("ran").exists()
    forge("hooks uninstall claude --scope user")
    assert not path.exists()


def test_install_widens_a_narrowed_hook(claude_version):
    claude_version("2.1.358")
    forge("init")
    forge("hooks install claude")
    narrow_hook("PreToolUse")
    forge("hooks install claude")
    assert problems() == (0, "")


def shell_hook(command):
    payload = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read"}
    done = subprocess.run(
        command,
        shell=True,
        input=json.dumps(payload),
        text=True,
        capture_output=True,
        env={**os.environ, "FORGE_MAX_TOOL_CALLS": "0", "FORGE_CHANGE": "c"},
    )
    return done.returncode, json.loads(done.stdout)["continue"]


@pytest.mark.skipif(sys.platform != "linux", reason="the worker runs only on Linux")
@pytest.mark.parametrize("form", ["released", "launcher has moved"])
def test_slower_hooks_still_stop_and_install_replaces_them(claude_version, form):
    claude_version("2.1.358")
    forge("init")
    forge("hooks install claude")
    fast = commands(FILES["claude"])
    for command in set(fast):
        released = f"{programs_of([command])[0]} hooks run claude || exit 2"
        slower = released if form == "released" else command.replace(".py", "2.py")
        edit_settings(json.dumps(command), json.dumps(slower))

    assert shell_hook(commands(FILES["claude"])[0]) == shell_hook(fast[0]) == (0, False)
    assert problems() == (0, "")
    forge("hooks install claude")
    assert (commands(FILES["claude"]), problems()) == (fast, (0, ""))


def failures(host):
    found = [f for f in forge("doctor --json").json if f["topic"] == host]
    return "\n".join(f"{f['text']} -> {f['fix']}" for f in found if f["level"] == "failure")


def settings_of(path=FILES["claude"]):
    return json.loads(Path(path).read_text())


@pytest.fixture
def trusted(monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")


@pytest.mark.slow
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "original",
    [
        '{\n  // Agreed.\n  "model": {"name": "x"},\n  /* Demos. */\n  "ui": {"a": true}\n}\n',
        '// Über\n{\n\t"url": "http://a/*b*/", "n": 1e+5, "s": "// \\" no" // last, really\n}',
        '{"a": 1 /* one */}',
        "{ // nothing yet\n}\n// end",
        '{\n  "hooks": {\n    // none yet\n  }\n}\n',
        '{"hooks": {"BeforeTool": [], "AfterTool": [ /* a */ {"hooks": []} // b\n]}}',
        '{"hooks": 1, /* The last counts. */ "hooks": {}}',
        "{}\n",
    ],
)
def test_gemini_settings_keep_their_comments_and_are_restored(trusted, original, newline):
    original = original.replace("\n", newline).encode()
    path = write(FILES["gemini"], original)
    assert forge("hooks install gemini").code == 0
    remaining = iter(path.read_bytes())
    assert all(byte in remaining for byte in original)
    assert "Already installed" in forge("hooks install gemini").out
    assert failures("gemini") == ""
    assert "hooks are installed" in forge("doctor").out
    assert forge("hooks uninstall gemini").code == 0
    assert path.read_bytes() == original


def test_comments_added_after_install_outlive_forges_hooks():
    forge("hooks install gemini")
    path = Path(FILES["gemini"])
    text = path.read_text().replace('"timeout"', '// Why.\n"timeout"', 1)
    write(path, text.rstrip().removesuffix("}") + ', "ui": {} }')
    forge("hooks install gemini --strict")
    forge("hooks uninstall gemini")
    assert json.loads(path.read_text().replace("// Why.\n", "")) == {"ui": {}}
    assert "// Why." in path.read_text()


@pytest.mark.parametrize(
    ("host", "content", "words"),
    [
        ("claude", "{ // a\n}", "remove its comments"),
        ("codex", "{ // a\n}", "remove its comments"),
        ("gemini", '{ // a\n"b": 1,\n}', "line 3"),
        ("gemini", '{"b": NaN}', "NaN"),
        ("gemini", "{} /* never closed", "line 1"),
    ],
)
def test_what_the_host_rejects_is_refused(host, content, words):
    path = write(FILES[host], content)
    result = forge(f"hooks install {host}")
    assert (result.code, path.read_text()) == (2, content)
    assert words in result.err


TRUST_OFF = '{"security": {"folderTrust": {"enabled": false}}} // off'
TRUST_HERE = '{"HERE": "TRUST_FOLDER"} // mine'


@pytest.mark.parametrize(
    ("variables", "home_files", "is_trusted"),
    [
        ({}, {}, False),
        ({"TRUST_WORKSPACE": "true"}, {}, True),
        ({}, {".gemini/settings.json": TRUST_OFF}, True),
        ({}, {"../shop/.gemini/settings.json": TRUST_OFF}, False),
        ({"TRUST_WORKSPACE": "false"}, {".gemini/settings.json": TRUST_OFF}, False),
        ({"SYSTEM_SETTINGS_PATH": "~/s"}, {"s": TRUST_OFF}, True),
        ({"SYSTEM_DEFAULTS_PATH": "~/s"}, {"s": TRUST_OFF}, True),
        (
            {"SYSTEM_SETTINGS_PATH": "~/s"},
            {"s": TRUST_OFF.replace("false", "true"), ".gemini/settings.json": TRUST_OFF},
            False,
        ),
        ({}, {".gemini/trustedFolders.json": TRUST_HERE}, True),
        ({}, {".gemini/trustedFolders.json": '{"HERE/src": "TRUST_PARENT"}'}, True),
        ({}, {".gemini/trustedFolders.json": '{"HERE": "yes"}'}, False),
        ({"TRUSTED_FOLDERS_PATH": "~/t"}, {"t": TRUST_HERE}, True),
        ({"TRUSTED_FOLDERS_PATH": "~/t"}, {".gemini/trustedFolders.json": TRUST_HERE}, False),
    ],
)
def test_the_doctor_judges_trust_as_gemini_does(monkeypatch, variables, home_files, is_trusted):
    for name, value in variables.items():
        monkeypatch.setenv(f"GEMINI_CLI_{name}", os.path.expanduser(value))
    for name, text in home_files.items():
        write(Path.home() / name, text.replace("HERE", os.getcwd()))
    forge("hooks install gemini")
    assert (failures("gemini") == "") == is_trusted


def test_geminis_user_hooks_fail_only_in_a_folder_that_it_distrusts():
    forge("hooks install gemini --scope user")
    assert failures("gemini") == ""
    write(Path.home() / ".gemini/trustedFolders.json", json.dumps({os.getcwd(): "DO_NOT_TRUST"}))
    assert "does not trust" in failures("gemini")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "scope", "loads_in"),
    [
        ("claude", "local", {"subfolder", "worktree"}),
        ("claude", "project", set()),
        ("codex", "project", {"subfolder"}),
        ("gemini", "project", set()),
        *((host, "user", {"subfolder", "worktree", "outside git"}) for host in FILES),
    ],
)
@pytest.mark.parametrize("place", ["subfolder", "worktree", "outside git"])
def test_the_doctor_fails_where_no_hook_loads(
    repository, trusted, monkeypatch, host, scope, loads_in, place
):
    if place == "outside git":
        shutil.rmtree(".git")
    forge("init")
    forge(f"hooks install {host} --scope {scope}")
    assert failures(host) == ""
    if place == "worktree":
        run_git("worktree", "add", "-q", "../there")
    monkeypatch.chdir("../there" if place == "worktree" else write("src/a", "").parent)
    if place not in loads_in:
        assert "loads no hook" in failures(host)
        assert f"forge hooks install {host} --scope user" in failures(host)
        forge(f"hooks install {host} --scope user")
    assert problems()[0] == 0


@pytest.mark.parametrize("cleaning", ["clean -fdx", "stash -a"])
@pytest.mark.parametrize("host", FILES)
def test_the_doctor_names_hooks_that_git_removed(repository, trusted, host, cleaning):
    forge(f"hooks install {'gemini' if host == 'claude' else 'claude'} --scope user")
    forge(f"hooks install {host}")
    run_git(*cleaning.split())
    assert f"{FILES[host]} are missing" in failures(host)
    forge(f"hooks uninstall {host}")
    assert failures(host) == ""


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_settings_file_is_never_wider_than_its_mode(monkeypatch, mode):
    path, seen, real_open = write(FILES["claude"], "{}"), [], os.open
    path.chmod(mode)

    def watching_open(name, flags, *arguments):
        descriptor = real_open(name, flags, *arguments)
        if path.name in str(name) and flags & os.O_CREAT:
            seen.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    monkeypatch.setattr(os, "open", watching_open)
    forge("hooks install claude")
    assert [found & ~mode for found in seen] == [0]
    assert path.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("scope", ["local", "user"])
def test_uninstall_keeps_the_rules_that_the_user_had(repository, scope):
    original = '{"permissions": {"deny": ["Edit(/forge.toml)", "Bash(forge policy set *)"]}}'
    path = FILES["claude"] if scope == "local" else Path.home() / ".claude/settings.json"
    write(path, original)
    for action in ("install", "install", "uninstall"):
        forge(f"hooks {action} claude --scope {scope}")
        denied = settings_of(path)["permissions"]["deny"]
        assert len(denied) == len(set(denied))
    assert Path(path).read_text() == original


@pytest.mark.parametrize("actions", [["uninstall"], ["install", "uninstall"]])
def test_the_rules_of_the_first_release_are_replaced_and_removed(actions):
    released = ["Bash(*forge*budget reset*)", "Bash(*forge*policy set*)", "Edit(/forge.toml)"]
    hook = {"type": "command", "command": "/old/forge-budget hooks run claude || exit 1"}
    settings = {"hooks": {"Stop": [{"hooks": [hook]}]}}
    write(FILES["claude"], json.dumps(settings | {"permissions": {"deny": ["Read(a)", *released]}}))
    for action in actions:
        forge(f"hooks {action} claude")
        assert "*forge*" not in Path(FILES["claude"]).read_text()
    assert settings_of() == {"permissions": {"deny": ["Read(a)"]}}


@pytest.mark.parametrize("scope", ["local", "project", "user"])
def test_the_status_line_comes_and_goes_with_the_hooks(scope):
    folder = Path.home() if scope == "user" else Path()
    path = folder / (FILES["claude"] if scope == "local" else ".claude/settings.json")
    forge(f"hooks install claude --scope {scope} --strict --statusline")
    assert "Already" in forge(f"hooks install claude --scope {scope} --strict").out
    (program,) = programs_of(commands(path))
    assert settings_of(path)["statusLine"] == {
        "type": "command",
        "command": f"{program} statusline",
    }
    forge(f"hooks uninstall claude --scope {scope}")
    assert not path.exists()


@pytest.mark.parametrize("command", ["my-line", "date; forge-budget statusline"])
@pytest.mark.parametrize(
    "place", [FILES["claude"], ".claude/settings.json", "~/.claude/settings.json"]
)
def test_a_persons_status_line_is_neither_replaced_nor_shadowed(place, command):
    theirs = {"statusLine": {"type": "command", "command": command}}
    path = write(os.path.expanduser(place), json.dumps(theirs))
    assert "already have a status line" in forge("hooks install claude --statusline").err
    assert settings_of().get("statusLine") in (None, theirs["statusLine"])
    forge("hooks uninstall claude")
    assert settings_of(path) == theirs


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_other_hosts_have_no_status_line(host):
    result = forge(f"hooks install {host} --statusline")
    assert (result.code, os.listdir()) == (2, [])
    assert "Leave out --statusline" in result.err
