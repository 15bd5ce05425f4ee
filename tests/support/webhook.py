"""A local server that receives Forge's alerts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from forge.budget.opening import open_budgets
from forge.core.context import Context
from forge.project.roots import find_project
from forge.timeouts import wait_until


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.authorization = self.headers["authorization"]
        server.tries += 1
        server.may_answer.wait()
        status = server.status if server.failing in self.path else 200
        if status == 200:
            server.posts.append(body | {"path": self.path})
        self.send_response(status)
        self.send_header("location", "/moved")
        if server.retry_after:
            self.send_header("retry-after", server.retry_after)
        self.end_headers()


class Receiver(ThreadingHTTPServer):
    """Answers with `status` on each path that holds `failing`."""

    status, failing, retry_after, tries = 200, "", None, 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.posts, self.may_answer = [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/SECRET"
        self.may_answer.set()

    def received(self):
        """The messages that it has taken, once no one is sending to it any more."""
        assert wait_until(lambda: "sending" not in states(), 60)
        return self.posts


def turns():
    """The hold on each address that no one else may send to now."""
    context = Context.of_process()
    budgets = open_budgets(find_project(context), context).all
    return [hold for budget in budgets for hold in budget.store.holds()]


def states():
    return [hold.spender.get("state") for hold in turns()]


@pytest.fixture
def webhook(monkeypatch):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("FORGE_WEBHOOK_URL", server.url)
        yield server
        server.may_answer.set()
        server.shutdown()
