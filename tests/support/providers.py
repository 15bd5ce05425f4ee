"""A local server that speaks the providers' APIs, and keeps its own account of what it served."""

import base64
import json
import struct
import threading
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import Totals

INPUT_TOKENS, OUTPUT_TOKENS = 12, 100
WORDS = ["Hello ", "there, ", "wörld"]
#: The model "m" costs 1,000 nano-dollars for an input token and 10,000 for an output token.
PRICES = '[prices."m"]\ninput = 1\noutput = 10\n'
COST_NANOS = INPUT_TOKENS * 1000 + OUTPUT_TOKENS * 10_000


class Provider(ThreadingHTTPServer):
    """Each request takes the next step of `script`, if there is one.

    A step is an HTTP status, "gzip", "split" (a byte at a time), "silent" (no usage), "drop" (no
    reply), "pause" (wait before the reply), "stall" (wait after the first word), "cut" (disconnect
    after the first word), "error" (an error event), "strict" (refuse `stream_options`), or a
    dictionary of fields to put in a plain reply. Setting `resume` ends every wait.
    """

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.served = deque(), [], []
        self.resume, self.arrived = threading.Event(), threading.Semaphore(0)
        self.delay_seconds = 0

    @classmethod
    @contextmanager
    def running(cls):
        with cls() as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield server
            finally:
                server.resume.set()
                server.shutdown()

    def account(self):
        """The totals that a ledger should have."""
        inputs, outputs = (sum(each[side] for each in self.served) for side in (0, 1))
        return Totals(inputs + outputs, inputs * 1000 + outputs * 10_000, 0, len(self.served))

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.reply(200, {"data": []})

    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers["content-length"]))
        body, path, self.step = {}, self.path.partition("?")[0], None
        with suppress(ValueError):
            body = json.loads(content)
        with suppress(IndexError):
            self.step = server.script.popleft()
        server.requests.append((path, body))
        server.arrived.release()
        if self.step == "pause":
            server.resume.wait(60)
        elif server.delay_seconds:
            server.resume.wait(server.delay_seconds)
        api = next((api for ending, api in _APIS if path.endswith(ending)), None)
        if self.step == "drop":
            self.close_connection = True
        elif isinstance(self.step, int):
            self.reply(self.step, {"error": {"code": self.step, "message": "refused"}})
        elif self.step == "strict" and "stream_options" in body:
            self.reply(400, {"error": {"message": "unknown field: stream_options"}})
        elif not api:
            self.reply(200, {"id": "x", "data": [], "input_tokens": 3, "totalTokens": 3})
        else:
            self.answer(api, path, body)

    def answer(self, api, path, body):
        whole, events = api(body)
        self.server.served.append((INPUT_TOKENS, 0 if api is _embedding else OUTPUT_TOKENS))
        if self.step == "silent":
            whole, events = _without_usage(whole), _without_usage(events)
        if self.step == "error":
            events = [{"type": "error", "error": {"code": 503, "message": "overloaded"}}]
            if api is _gemini:
                del events[0]["type"]
        if path.endswith("response-stream"):
            self.stream("application/vnd.amazon.eventstream", [*map(_amazon_frame, events)])
        elif body.get("stream") or ":stream" in path:
            done = [b"data: [DONE]\n\n"] if api is _chat else []
            self.stream("text/event-stream", [*map(server_sent, events), *done])
        else:
            self.reply(200, whole | (self.step if isinstance(self.step, dict) else {}))

    def reply(self, status, fields):
        content = json.dumps(fields).encode()
        if self.step == "gzip":
            content = zlib.compress(content, wbits=31)
        self.begin(status, {"content-type": "application/json", "content-length": len(content)})
        self.close_connection = self.step == "cut"
        self.wfile.write(content[:9] if self.step == "cut" else content)

    def stream(self, kind, blocks):
        self.begin(200, {"content-type": kind, "transfer-encoding": "chunked"})
        if self.step == "gzip":
            packer = zlib.compressobj(wbits=31)
            blocks = [packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in blocks]
            blocks.append(packer.flush())
        if self.step == "split":
            blocks = [bytes([byte]) for byte in b"".join(blocks).replace(b"\n", b"\r\n")]
        for block in blocks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(block), block))
            if self.step == "cut" and b"Hello" in block:
                self.close_connection = True
                return
            if self.step == "stall" and b"Hello" in block:
                self.server.resume.wait(60)
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        packed = {"content-encoding": "gzip"} if self.step == "gzip" else {}
        for name, value in (headers | packed | {"retry-after-ms": 1}).items():
            self.send_header(name, str(value))
        self.end_headers()

    step = None


def _messages(body):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body.get("model", "m")}
    text = {"type": "text", "text": "".join(WORDS)}
    start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    deltas = [{"type": "text_delta", "text": word} for word in WORDS]
    return head | {"content": [text], "stop_reason": "end_turn", "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": text | {"text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": None, "output_tokens": OUTPUT_TOKENS},
        },
        {"type": "message_stop"},
    ]


def _chat(body):
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    text = '{"answer": 42}' if "response_format" in body else "".join(WORDS)
    choice = {"index": 0, "finish_reason": "stop"}
    deltas = [{"role": "assistant", "content": word} for word in WORDS]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    events = [head | {"choices": [each]} for each in (*choices, choice | {"delta": {}})]
    if body.get("stream_options", {}).get("include_usage"):
        events = [*(e | {"usage": None} for e in events), head | {"choices": [], "usage": usage}]
    choices = [choice | {"message": {"role": "assistant", "content": text}}]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, events


def _responses(body):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage |= {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    text = {"type": "output_text", "text": "".join(WORDS), "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    whole = head | {"status": "completed", "output": [item | {"content": [text]}], "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": word} for word in WORDS),
        {"type": "response.completed", "response": whole},
    ]


def _embedding(body):
    usage = {"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}, []


def _gemini(body):
    def chunk(text, output, **ending):
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": output}
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **ending}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}

    events = [chunk(word, 1) for word in WORDS[:-1]]
    events.append(chunk(WORDS[-1], OUTPUT_TOKENS, finishReason="STOP"))
    return chunk("".join(WORDS), OUTPUT_TOKENS, finishReason="STOP"), events


def _interaction(body):
    usage = {"total_input_tokens": INPUT_TOKENS, "total_output_tokens": OUTPUT_TOKENS}
    head = {"id": "i1", "model": body["model"], "status": "in_progress"}
    whole = head | {"status": "completed", "usage": usage}
    deltas = [{"type": "text", "text": word} for word in WORDS]
    return whole, [
        {"event_type": "interaction.created", "interaction": head},
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "interaction.completed", "interaction": whole},
    ]


_APIS = (
    (("/v1/messages", "awPredict", "/invoke", "response-stream"), _messages),
    ("/chat/completions", _chat),
    ("/responses", _responses),
    ("/embeddings", _embedding),
    ("enerateContent", _gemini),
    ("/interactions", _interaction),
)


def _without_usage(value):
    if isinstance(value, dict):
        return {k: _without_usage(v) for k, v in value.items() if not k.startswith("usage")}
    return [*map(_without_usage, value)] if isinstance(value, list) else value


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def _amazon_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"))
    )
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
