"""The half of the rig that runs inside the namespace: a request on stdin, a report on stdout."""

import base64
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from tests.support.rig.models import Anthropic, ChatCompletions, Gemini, OpenAI, Scenario

CODEX_CONFIG = """\
model = "{model}"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
features.daemon_auto_start = {daemon}
features.daemon_updates = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
[projects.{project}]
trust_level = "trusted"
"""


def prepare_claude(url, home, environment, model, prompt, **_):
    environment.update(
        ANTHROPIC_API_KEY="sk-ant-dummy-not-a-real-key",
        ANTHROPIC_BASE_URL=url,
        DISABLE_AUTOUPDATER="1",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )
    chosen = [] if model == "default" else ["--model", model or "claude-sonnet-4-5"]
    tools = ["--allowedTools", "Bash,Read,Edit,Write,Agent"]
    return ["claude", "-p", prompt, *tools, "--output-format", "json", *chosen]


def prepare_codex(url, home, environment, model, prompt, terminal, trusted):
    environment["MOCK_KEY"] = "dummy"
    config = home / ".codex/config.toml"
    config.parent.mkdir(exist_ok=True)
    project, daemon = json.dumps(os.getcwd()), json.dumps(terminal)
    text = CODEX_CONFIG.format(model=model or "gpt-5.5", url=url, project=project, daemon=daemon)
    config.write_text(text)
    for hook in codex_hooks(environment) if trusted else ():
        text += f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
    config.write_text(text)
    return ["codex", *([] if terminal else ["exec", "--json", "--skip-git-repo-check"]), prompt]


def codex_hooks(environment):
    """Each hook's key and hash, which approving it in /hooks would store."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["codex", "app-server"], env=environment, text=True, **pipes) as server:
        for number, method, params in (
            (1, "initialize", {"clientInfo": {"name": "rig", "version": "1"}}),
            (2, "hooks/list", {"cwds": [os.getcwd()]}),
        ):
            request = {"id": number, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            answer = next(m for m in map(json.loads, server.stdout) if m.get("id") == number)
    return answer["result"]["data"][0]["hooks"]


def prepare_gemini(url, home, environment, model, prompt, terminal, trusted):
    environment.update(GEMINI_API_KEY="dummy", GOOGLE_GEMINI_BASE_URL=url, NO_COLOR="1")
    settings = home / ".gemini/settings.json"
    settings.parent.mkdir(exist_ok=True)
    offline = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    present = json.loads(settings.read_text()) if settings.exists() else {}
    settings.write_text(json.dumps(present | offline))
    if trusted:
        (home / ".gemini/trustedFolders.json").write_text(json.dumps({os.getcwd(): "TRUST_FOLDER"}))
    options = ["--model", model or "gemini-2.5-pro", "--approval-mode", "yolo"]
    return ["gemini", *options, "--output-format", "stream-json", "--prompt", prompt]


def prepare_opencode(url, home, environment, model, prompt, **_):
    model = model or "gpt-4.1"
    entry = {"tool_call": True, "limit": {"context": 1_000_000, "output": 32_000}}
    if model == "gpt-4.1":  # The host knows no price for any other model.
        entry["cost"] = {"input": 2, "output": 8, "cache_read": 0.5}
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {model: entry}}
    provider["options"] = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
    config = {"autoupdate": False, "share": "disabled", "snapshot": False, "model": f"mock/{model}"}
    config |= {"enabled_providers": ["mock"], "provider": {"mock": provider}}
    environment.update(
        OPENCODE_CONFIG_CONTENT=json.dumps(config),
        OPENCODE_DISABLE_MODELS_FETCH="1",
        OPENCODE_DISABLE_AUTOUPDATE="1",
        OPENCODE_DISABLE_LSP_DOWNLOAD="1",
        npm_config_offline="true",  # The install that it tries at each start then fails at once.
    )
    return ["opencode", "run", "--format", "json", "--auto", prompt]


def prepare_opencode2(*arguments, **options):
    """Its shared server would outlive the run, and keep the address of the first run's mock."""
    program, run, *rest = prepare_opencode(*arguments, **options)
    return [program, run, "--standalone", *rest]


def prepare_pi(url, home, environment, model, prompt, terminal, trusted):
    environment["PI_OFFLINE"] = "1"
    model = model or "gpt-4.1"
    name = "openrouter" if "/" in model else "mock"
    entry = {"id": model, "contextWindow": 1_000_000, "maxTokens": 32_000}
    if model == "gpt-4.1":  # The host knows no price for any other model.
        entry["cost"] = {"input": 2, "output": 8, "cacheRead": 0.5, "cacheWrite": 0}
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy"}
    folder = home / ".pi/agent"
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in {
        "models.json": {"providers": {name: {**provider, "models": [entry]}}},
        "settings.json": {"defaultProvider": name, "defaultModel": model},
        "trust.json": {os.getcwd(): True} if trusted else {},
    }.items():
        (folder / file).write_text(json.dumps(content))
    return ["pi", *([] if terminal else ["--mode", "json", "--print"]), prompt]


def prepare_copilot(url, home, environment, model, prompt, terminal, trusted):
    environment.update(
        COPILOT_OFFLINE="true",
        COPILOT_AUTO_UPDATE="false",
        COPILOT_MODEL=model or "gpt-4.1",
        COPILOT_PROVIDER_TYPE="openai",
        COPILOT_PROVIDER_BASE_URL=f"{url}/v1",
        COPILOT_PROVIDER_API_KEY="dummy",
        COPILOT_PROVIDER_MAX_PROMPT_TOKENS="1000000",
    )
    (home / ".copilot").mkdir(exist_ok=True)
    config = json.dumps({"trustedFolders": [os.getcwd()] if trusted else []})
    (home / ".copilot/config.json").write_text(f"// Copilot writes comments here.\n{config}")
    return ["copilot", "--allow-all-tools", "--allow-all-paths", "--prompt", prompt]


def subscribe_claude(url, home, environment):
    environment["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-dummy-not-a-real-token"
    del environment["ANTHROPIC_API_KEY"]


def subscribe_codex(url, home, environment):
    """Use the built-in provider, with unsigned tokens that stand for a ChatGPT login."""
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account", "user_id": "user"}
    claims = {"exp": 2**32, "https://api.openai.com/auth": account}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.x"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy"}
    login = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "account"}}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    (home / ".codex/auth.json").write_text(json.dumps(login | {"last_refresh": now}))
    config = home / ".codex/config.toml"
    addresses = f'openai_base_url = "{url}/v1"\nchatgpt_base_url = "{url}/backend-api"'
    config.write_text(config.read_text().replace('model_provider = "mock"', addresses))


def run_in_terminal(command, environment, requests, quiet_seconds):
    """Leave the UI open until the mock has been quiet for a while. Its status is None if so."""
    pid, terminal = pty.fork()
    if not pid:
        os.execvpe(command[0], command, {**environment, "TERM": "xterm-256color"})
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 140, 0, 0))
    screen, served, deadline = b"", 0, time.time() + 60
    while time.time() < deadline:
        if len(requests) > served:
            served, deadline = len(requests), time.time() + quiet_seconds
        if select.select([terminal], [], [], 0.2)[0]:
            screen += (output := os.read(terminal, 65536))
            for question, answer in ((b"\x1b[6n", b"\x1b[1;1R"), (b"\x1b[c", b"\x1b[?62c")):
                if question in output:
                    os.write(terminal, answer)
    ended, status = os.waitpid(pid, os.WNOHANG)
    return status if ended else None, screen.decode(errors="replace"), ""


def launch(
    host,
    project,
    home,
    path,
    *,
    model=None,
    prompt="keep working",
    terminal=False,
    quiet_seconds=6,
    trusted=True,
    wrap=(),
    arguments=(),
    instead=None,
    env=(),
    subscribed=False,
    daemon=False,
    **script,
):
    """`wrap` goes before the host's command, and `instead` replaces it."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    links = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True).splitlines()
    assert [line.split(": ")[1] for line in links] == ["lo"], "more than loopback is up"
    os.chdir(project)
    handler, prepare = {
        "claude": (Anthropic, prepare_claude),
        "codex": (OpenAI, prepare_codex),
        "gemini": (Gemini, prepare_gemini),
        "opencode": (ChatCompletions, prepare_opencode),
        "opencode2": (ChatCompletions, prepare_opencode2),
        "pi": (ChatCompletions, prepare_pi),
        "copilot": (ChatCompletions, prepare_copilot),
    }[host]
    scratch = tempfile.mkdtemp(dir=home)
    marks = Path(project, ".marks")
    marks.write_text("")
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.scenario = scenario = Scenario(str(marks), **script)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {"HOME": home, "PATH": path, "TMPDIR": scratch, "LANG": "C.UTF-8"}
    environment |= {"TERM": "dumb", "SHELL": "/bin/bash", **dict(env)}
    url = f"http://127.0.0.1:{server.server_port}"
    command = prepare(
        url, Path(home), environment, model, prompt, terminal=terminal or daemon, trusted=trusted
    )
    if subscribed:
        {"claude": subscribe_claude, "codex": subscribe_codex}[host](url, Path(home), environment)
    command = instead or [*wrap, *command, *arguments]
    if terminal:
        code, out, err = run_in_terminal(command, environment, scenario.requests, quiet_seconds)
    else:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        code, out, err = done.returncode, done.stdout, done.stderr
    return {
        "code": code,
        "out": out,
        "err": err,
        "requests": scenario.requests,
        "arrivals": scenario.arrivals,
        "workers": len(list(Path(home).glob(".local/state/forge-budget/workers/*.sock"))),
        "tokens": sum(request["tokens"] for request in scenario.requests),
        "titles": scenario.titles,
        "tools": len(marks.read_text().split()),
    }


print(json.dumps(launch(**json.load(sys.stdin))))
