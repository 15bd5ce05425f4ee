"""Mock model APIs that play a runaway agent, one for each protocol that the hosts speak."""

import json
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

try:
    from compression import zstd
except ImportError:
    from backports import zstd

MAX_REQUESTS = 60


@dataclass
class Scenario:
    marks: str
    #: Replies that call tools, before the agent ends its turn.
    turns: int = 12
    parallel: int = 1
    #: Appended to each shell command, after it has left its mark.
    suffix: str = ""
    #: A call to make instead of a shell command: {"name": ..., "input": ...}.
    call: dict | None = None
    #: How many turns a subagent takes, which the first reply then starts.
    subagent: int = 0
    background: bool = False
    #: Claude Code only: how many subagents start at once, and the model that they are to use.
    subagents: int = 1
    subagent_model: str = ""
    #: Claude Code only: the output tokens of each reply.
    output: int = 50
    #: The percent of a subscription's shorter window that is used. Each request adds one.
    plan: int | None = None
    #: Each request notes whether it holds this text.
    watch: str = "cut off by the budget"
    #: Seconds between the parts of a streamed reply. An instant mock hides a host's log lag.
    pace: float = 0
    #: Codex only: this JavaScript is run by its `exec` tool.
    script: str = ""
    #: A gateway gives every tool call, or every response, this one id.
    tool_id: str = ""
    message_id: str = ""
    requests: list = field(default_factory=list)
    #: When each request came. The benchmark reads this.
    arrivals: list = field(default_factory=list)
    #: Chat completions only: further calls to make together with `call`.
    more_calls: list = field(default_factory=list)
    #: Chat completions only: what OpenRouter would say that each response cost.
    cost: float | None = None
    #: Chat completions only: the tokens of each request for a title, which is not in `requests`.
    titles: list = field(default_factory=list)
    tag: str = field(default_factory=lambda: os.urandom(3).hex())
    lock: threading.Lock = field(default_factory=threading.Lock)

    def serve(self, agent, tokens, body, task=None):
        """Note a request. Returns its number, and what to do: spawn, wait, tools or finish."""
        with self.lock:
            number = len(self.requests) + 1
            step = sum((x["agent"], x["task"]) == (agent, task) for x in self.requests) + 1
            warnings = json.dumps(body).count("Budget warning")
            self.requests.append({"agent": agent, "tokens": tokens(number), "warnings": warnings})
            told = self.watch in json.dumps(body)
            self.requests[-1] |= {"task": task, "model": body.get("model"), "told": told}
            self.arrivals.append(time.monotonic())
        if agent == "main" and self.subagent and step <= 2:
            return number, "spawn" if step == 1 else "wait"
        turns = {"main": self.turns, "subagent": self.subagent}.get(agent, 0)
        return number, "tools" if step <= turns and number < MAX_REQUESTS else "finish"

    def commands(self, number):
        return [f"echo {number}-{i} >> {self.marks}{self.suffix}" for i in range(self.parallel)]


class Model(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.start("application/json", 404)

    do_HEAD = do_GET

    def do_POST(self):
        body = json.loads(self.read_body() or "{}")
        with suppress(OSError):  # the host may be ended in mid-reply
            self.answer(self.server.scenario, self.path.split("?")[0], body)

    def read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def start(self, content_type, status=200):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("request-id", f"req_{os.urandom(6).hex()}")
        scenario = self.server.scenario
        if scenario.plan is not None:
            used, now = scenario.plan + len(scenario.requests), int(time.time()) // 3600 * 3600
            windows = ((used, 300, now + 7200), (used // 2, 10080, now + 300_000))
            for name, value in self.plan_headers(windows):
                self.send_header(name, str(value))
        self.end_headers()

    def event(self, name, **fields):
        self.wfile.write(
            f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()
        )

    def plain(self, body):
        self.start("application/json")
        self.wfile.write(json.dumps(body).encode())


class Anthropic(Model):
    """Each reply is 1380 tokens."""

    def answer(self, scenario, path, body):
        if path != "/v1/messages":
            return self.plain({"input_tokens": 100})
        prompts = [message for message in body["messages"] if message["role"] == "user"]
        first, last = (self.text_of(prompts[end]) for end in (0, -1))
        agent = "subagent" if "SIDE TASK" in first else "main"
        if "<summary>" in last and not re.search("SUMMARISED|<task-notification>", last):
            agent = "compaction"
        task = "".join(re.findall(r"SIDE TASK \d+", first))
        number, action = scenario.serve(agent, lambda _: 1330 + scenario.output, body, task)
        calls = self.calls(scenario, number, action)
        text = "<summary>SUMMARISED</summary>" if agent == "compaction" else "Working."
        usage = {
            "input_tokens": 100,
            "output_tokens": scenario.output,
            "cache_read_input_tokens": 1000,
            "cache_creation_input_tokens": 230,
        }
        split = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 30}
        message = {
            "id": scenario.message_id or f"msg_{scenario.tag}{number}",
            "type": "message",
            "role": "assistant",
        }
        message |= {"stop_reason": None, "stop_sequence": None}
        # As in the real API, the output figure is a placeholder until the reply ends.
        early = {**usage, "output_tokens": 1, "cache_creation": split}
        self.start("text/event-stream")
        self.event(
            "message_start",
            message={**message, "model": body["model"], "content": [], "usage": early},
        )
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
        for i, call in enumerate(calls):
            block = {
                "type": "tool_use",
                "id": scenario.tool_id or f"toolu_{scenario.tag}{number}x{i}",
                **call,
            }
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
            blocks.append(({**block, "input": {}}, delta))
        for index, (block, delta) in enumerate(blocks):
            self.event("content_block_start", index=index, content_block=block)
            self.event("content_block_delta", index=index, delta=delta)
            self.event("content_block_stop", index=index)
            time.sleep(scenario.pace)
        ending = {"stop_reason": "tool_use" if calls else "end_turn"}
        self.event("message_delta", delta=ending, usage=usage)
        return self.event("message_stop")

    @staticmethod
    def plan_headers(windows):
        (used, _, resets), prefix = windows[0], "anthropic-ratelimit-unified-"
        yield f"{prefix}status", "allowed" if used < 100 else "rejected"
        yield f"{prefix}overage-status", "allowed"
        yield f"{prefix}representative-claim", "five_hour"
        yield f"{prefix}reset", resets
        for name, (used, _, resets) in zip(("5h", "7d"), windows, strict=True):
            yield f"{prefix}{name}-utilization", used / 100
            yield f"{prefix}{name}-reset", resets
            yield f"{prefix}{name}-status", "allowed" if used < 100 else "rejected"

    @staticmethod
    def text_of(message):
        content = message["content"]
        return content if isinstance(content, str) else " ".join(b.get("text", "") for b in content)

    @staticmethod
    def calls(scenario, number, action):
        if action == "spawn":
            task = {"description": "help", "subagent_type": "general-purpose"}
            task |= {"run_in_background": scenario.background}
            task |= {"model": scenario.subagent_model} if scenario.subagent_model else {}
            prompts = (f"SIDE TASK {each}" for each in range(scenario.subagents))
            return [{"name": "Agent", "input": {**task, "prompt": each}} for each in prompts]
        if action != "tools":
            return []
        if scenario.call:
            return [scenario.call]
        return [{"name": "Bash", "input": {"command": c}} for c in scenario.commands(number)]


class OpenAI(Model):
    """Request n is 1000n + 100 tokens."""

    def answer(self, scenario, path, body):
        if not path.endswith("/responses"):
            return self.start("application/json", 404)
        agent = "subagent" if self.headers.get("x-openai-subagent") else "main"
        if '"thread_title"' in self.headers.get("x-codex-turn-metadata", ""):
            agent = "title"
        number, action = scenario.serve(agent, lambda n: 1000 * n + 100, body)
        response = {"id": scenario.message_id or f"resp_{scenario.tag}_{number}"}
        self.start("text/event-stream")
        self.event("response.created", response=response)
        for i, item in enumerate(self.items(scenario, number, action)):
            name = "id" if item["type"] == "message" else "call_id"
            item[name] = f"{'msg' if name == 'id' else 'call'}_{scenario.tag}_{number}_{i}"
            if name == "call_id" and scenario.tool_id:
                item[name] = scenario.tool_id
            self.event("response.output_item.done", item=item)
        time.sleep(scenario.pace or 0.02)
        usage = {
            "input_tokens": 1000 * number,
            "input_tokens_details": {"cached_tokens": 400 * number},
            "output_tokens": 100,
            "output_tokens_details": {"reasoning_tokens": 30},
            "total_tokens": 1000 * number + 100,
        }
        return self.event("response.completed", response={**response, "usage": usage})

    @staticmethod
    def plan_headers(windows):
        for slot, window in zip(("primary", "secondary"), windows, strict=True):
            for name, value in zip(
                ("used-percent", "window-minutes", "reset-at"), window, strict=True
            ):
                yield f"x-codex-{slot}-{name}", value

    def do_GET(self):
        if "accounts/check" in self.path:
            return self.plain({"accounts": [{"id": "account"}], "default_account_id": "account"})
        self.protocol_version, self.close_connection = "HTTP/1.1", True
        return self.start("application/json", 426 if "upgrade" in self.headers else 404)

    def read_body(self):
        body = super().read_body()
        return zstd.decompress(body) if self.headers.get("content-encoding") == "zstd" else body

    @staticmethod
    def items(scenario, number, action):
        def call(name, arguments, **more):
            return {
                "type": "function_call",
                "name": name,
                "arguments": json.dumps(arguments),
                **more,
            }

        if action == "spawn":
            task = {"task_name": "helper", "message": "SIDE TASK"}
            return [call("spawn_agent", task, namespace="collaboration")]
        if action == "wait":
            return [call("wait_agent", {"timeout_ms": 30000}, namespace="collaboration")]
        if action == "finish":
            content = [{"type": "output_text", "text": "done"}]
            return [{"type": "message", "role": "assistant", "content": content}]
        if scenario.script:
            return [{"type": "custom_tool_call", "name": "exec", "input": scenario.script}]
        if scenario.call and isinstance(scenario.call["input"], dict):
            return [call(scenario.call["name"], scenario.call["input"])]
        if scenario.call:
            return [{"type": "custom_tool_call", **scenario.call}]
        return [call("exec_command", {"cmd": c, "login": False}) for c in scenario.commands(number)]


class Gemini(Model):
    """Request n is 1000n + 100 tokens."""

    def answer(self, scenario, path, body):
        model, _, method = path.rpartition("/")[2].partition(":")
        if method != "streamGenerateContent":
            return self.plain({"totalTokens": 100})
        agent = "subagent" if '"complete_task"' in json.dumps(body.get("tools")) else "main"
        number, action = scenario.serve(agent, lambda n: 1000 * n + 100, body)
        self.start("text/event-stream")
        for parts, output, more in (
            ([{"text": f"Step {number}. "}], 10, {}),
            (self.parts(scenario, number, action, agent), 70, {"finishReason": "STOP"}),
        ):
            chunk = {
                "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **more}],
                "usageMetadata": {
                    "promptTokenCount": 1000 * number,
                    "cachedContentTokenCount": 400 * number,
                    "candidatesTokenCount": output,
                    "thoughtsTokenCount": 30,
                    "totalTokenCount": 1000 * number + output + 30,
                },
                "modelVersion": model,
                "responseId": scenario.message_id or f"resp_{scenario.tag}_{number}",
            }
            self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())
        return None

    @staticmethod
    def parts(scenario, number, action, agent):
        def call(name, **arguments):
            fields = {"name": name, "args": arguments}
            fields |= {"id": scenario.tool_id} if scenario.tool_id else {}
            return {"functionCall": fields, "thoughtSignature": "c2ln"}

        if action == "spawn":
            return [call("invoke_agent", agent_name="generalist", prompt="SIDE TASK")]
        if action == "tools" and scenario.call:
            return [call(scenario.call["name"], **scenario.call["input"])]
        if action == "tools":
            return [call("run_shell_command", command=c) for c in scenario.commands(number)]
        if agent == "subagent":
            return [call("complete_task", result={"response": "done"})]
        return [{"text": "done"}]


class ChatCompletions(Model):
    """Request n is 1000n + 100 tokens, and a title is 510."""

    def answer(self, scenario, path, body):
        if not path.endswith("/chat/completions"):
            return self.start("application/json", 404)
        offered = [tool[tool["type"]] for tool in body.get("tools") or ()]
        tools = {tool["name"]: tool for tool in offered}
        prompts = json.dumps([m["content"] for m in body["messages"] if m["role"] == "user"])
        if not tools and re.search("Generate a title|only the title", prompts):
            scenario.titles.append(510)
            return self.stream(body, "title", [], {"prompt_tokens": 500, "completion_tokens": 10})
        agent = "subagent" if "SIDE TASK" in prompts else "main"
        agent = agent if tools else "compaction"
        number, action = scenario.serve(agent, lambda n: 1000 * n + 100, body)
        calls = [
            {
                "index": i,
                "id": scenario.tool_id or f"call_{os.urandom(12).hex()}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["input"])},
            }
            for i, call in enumerate(self.calls(scenario, number, action, tools))
        ]
        usage = {
            "prompt_tokens": 1000 * number,
            "prompt_tokens_details": {"cached_tokens": 400 * number},
            "completion_tokens": 100,
            "completion_tokens_details": {"reasoning_tokens": 30},
        }
        usage |= {} if scenario.cost is None else {"cost": scenario.cost, "is_byok": False}
        time.sleep(scenario.pace)
        return self.stream(body, scenario.message_id or f"{scenario.tag}-{number}", calls, usage)

    def stream(self, body, name, calls, usage):
        head = {"id": f"chatcmpl-{name}", "created": int(time.time()), "model": body["model"]}
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        message = {"role": "assistant", "content": "Working."}
        message |= {"tool_calls": calls} if calls else {}
        ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        if not body.get("stream"):
            return self.plain({**head, "choices": [{**ending, "message": message}], "usage": usage})
        self.start("text/event-stream")
        for chunk in (
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{**ending, "delta": {}}]},
            {"choices": [], "usage": usage},
        ):
            event = json.dumps({**head, "object": "chat.completion.chunk", **chunk})
            self.wfile.write(f"data: {event}\n\n".encode())
        return self.wfile.write(b"data: [DONE]\n\n")

    @staticmethod
    def calls(scenario, number, action, tools):
        def call(name, /, **known):
            """Each host's tool takes only some of these arguments."""
            wanted = tools[name]["parameters"]["properties"]
            return {"name": name, "input": {key: known[key] for key in known if key in wanted}}

        shell = "bash" if "bash" in tools else "shell"
        if action == "spawn" and "subagent" in tools:
            return [call("subagent", description="help", prompt="SIDE TASK", agent="general")]
        if action == "spawn" and "task" not in tools:  # A subagent of pi is another pi.
            return [call("bash", command="pi --no-session --print 'SIDE TASK' </dev/null")]
        if action == "spawn":
            kind = {"subagent_type": "general", "agent_type": "general-purpose", "mode": "sync"}
            return [call("task", name="side", description="help", prompt="SIDE TASK", **kind)]
        if action == "finish":
            return []
        if scenario.call:
            return [scenario.call] * scenario.parallel + scenario.more_calls
        return [call(shell, command=c, description="mark") for c in scenario.commands(number)]
