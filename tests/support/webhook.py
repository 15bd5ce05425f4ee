"""A local server that receives the posts of Forge's webhook."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from forge import files


class Receiver(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.server.authorization = self.headers["authorization"]
        with files.locked(self.server.lock_path, 1):  # raises if the sender still holds it
            assert self.headers["content-type"] == "application/json"
            self.server.posts.append(
                json.loads(self.rfile.read(int(self.headers["content-length"])))
            )
        if self.server.status is None:
            self.server.released.wait()
        else:
            self.send_response(self.server.status)
            self.send_header("location", "/moved")
            self.end_headers()


@pytest.fixture
def webhook(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.released = [], 200, threading.Event()
        server.lock_path = Path(".forge/lock").absolute()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("FORGE_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/SECRET")
        yield server
        server.released.set()
        server.shutdown()
