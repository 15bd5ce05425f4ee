"""A private PostgreSQL server on loopback, and a proxy that breaks connections to it."""

import glob
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support import program, write

PASSWORD = "s3cret-Pa55word"
# Read now, because each test's own environment is cleared.
_CHOSEN = os.environ.get("TEST_INITDB")
_FOUND = [_CHOSEN, *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
PROGRAMS = next((Path(path).resolve().parent for path in _FOUND if path), None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to be root

    @classmethod
    @contextmanager
    def running(cls):
        if not PROGRAMS:
            pytest.skip("PostgreSQL is not installed")
        with tempfile.TemporaryDirectory(prefix="forge-pg-", dir="/tmp") as folder:
            server = cls(folder)
            if server.user:
                shutil.chown(folder, server.user)
            (server.folder / "password").write_text(PASSWORD)
            server.run(
                "initdb",
                "-D",
                "data",
                "-U",
                "admin",
                "-A",
                "scram-sha-256",
                "-E",
                "UTF8",
                "-N",
                "--locale=C",
                "--pwfile=password",
            )
            server.start()
            try:
                yield server
            finally:
                if server.is_up():
                    server.stop()

    def url(self, port=None, user="admin", database="postgres"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def start(self):
        options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1"
        self.run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start")

    def stop(self):
        """As abruptly as a power cut."""
        self.run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def is_up(self):
        return (self.folder / "data/postmaster.pid").exists()

    def sql(self, statement, parameters=None, database="postgres"):
        with psycopg.connect(self.url(database=database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def pooler(self, database="postgres", roles=("admin",)):
        """Yield the URL of a PgBouncer that lends two connections, a transaction at a time."""
        port = free_port()
        users = write(self.folder / "users", "".join(f'"{x}" "{PASSWORD}"\n' for x in roles))
        settings = write(
            self.folder / "pooler.ini",
            f"[databases]\n{database} = host=127.0.0.1 port={self.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\n"
            "pool_mode = transaction\ndefault_pool_size = 2\n",
        )
        with subprocess.Popen([program("pgbouncer"), "-q", settings], user=self.user) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.05)
                yield self.url(port, roles[0], database)
            finally:
                process.terminate()

    def new_database(self, options=""):
        name = f"db_{os.urandom(4).hex()}"
        self.sql(f"CREATE DATABASE {name} {options}")
        return name

    def stored_lines(self, project):
        with suppress(psycopg.errors.UndefinedTable):
            rows = self.sql("SELECT line FROM forge.events WHERE project = %s", [project])
            return [line for (line,) in rows]
        return []

    def refused_to_a_spender(self, project):
        """The stored lines whose form the server would not take from a spender."""
        with suppress(psycopg.errors.UndefinedTable):
            return self.sql(
                "SELECT line FROM forge.events WHERE project = %s AND event !~ 'void|reset' "
                "AND NOT forge.is_sound(id, change, event, line)",
                [project],
            )
        return []

    def run(self, name, *arguments):
        command = [PROGRAMS / name, *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, capture_output=True, check=True)


@contextmanager
def faulty_proxy(server_port, fault=None, *, known=None, delay=0):
    """Yields its port. At the first write, `fault` is: lose-answer, lose-commit or go-silent.

    Each connection waits for `delay` seconds, and goes silent once it is taken out of `known`.
    """
    listener, finished = socket.create_server(("127.0.0.1", 0)), threading.Event()
    known = set() if known is None else known

    def relay(client):
        known.add(client)
        finished.wait(delay)
        with client, socket.create_connection(("127.0.0.1", server_port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if client not in known:
                    finished.wait()
                    return
                if not fault or b"INSERT INTO forge.events" not in data:
                    (server if source is client else client).sendall(data)
                    continue
                if fault == "lose-answer":
                    server.sendall(data)
                    server.recv(65536)
                elif fault == "go-silent":
                    finished.wait()
                return

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield listener.getsockname()[1]
        finished.set()
        listener.shutdown(socket.SHUT_RDWR)
