"""A database with an owner who is no superuser, two spenders and an approver."""

import os
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import psycopg
import pytest

from tests.support import forge, write
from tests.support.postgres import PASSWORD

ROLES = {"sam": "forge_spender", "sue": "forge_spender", "ada": "forge_approver"}


class Organisation:
    def __init__(self, server):
        self.server, self.top = server, Path.cwd().parent
        self.database = server.new_database()
        server.sql(
            f"CREATE ROLE {self.role('owner')} LOGIN PASSWORD '{PASSWORD}';"
            f"ALTER DATABASE {self.database} OWNER TO {self.role('owner')}"
        )

    def role(self, person):
        return person if person == "admin" else f"{person}_{self.database}"

    def url(self, person):
        return self.server.url(user=self.role(person), database=self.database)

    def sql(self, statement, parameters=None, person="admin"):
        with psycopg.connect(self.url(person), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def make_roles(self):
        with self.at("owner", None):
            assert forge("status --org").code == 0
        self.sql(forge("org roles").out)
        for person, role in ROLES.items():
            self.sql(f"CREATE ROLE {self.role(person)} LOGIN PASSWORD '{PASSWORD}' IN ROLE {role}")

    def clone(self, person, project):
        folder = self.top / f"{person}-{project}"
        if not folder.exists():
            folder.mkdir()
            if project:
                write(folder / "forge.toml", f'[store]\nproject = "{project}"\n')
        return folder

    @contextmanager
    def at(self, person, project="shop"):
        """Work as a person in their clone of a project, or with None in some other folder."""
        variables = {"FORGE_STORE_URL": self.url(person), "FORGE_ACTOR": person}
        with chdir(self.clone(person, project)), mock.patch.dict(os.environ, variables):
            yield

    def set_policy(self, text):
        with self.at("ada", None):
            result = forge("org set", write("org.toml", text))
        assert result.code == 0, result

    @contextmanager
    def losing_what_follows(self):
        """Back the database up, and restore it when the block ends."""
        dump = self.server.folder / f"{self.database}.dump"
        self.server.run("pg_dump", "-Fc", "-n", "forge", "-f", dump, self.url("admin"))
        yield
        self.server.run("pg_restore", "--clean", "-d", self.url("admin"), dump)


@pytest.fixture
def org(postgres_server, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    organisation = Organisation(postgres_server)
    organisation.make_roles()
    yield organisation
    if not postgres_server.is_up():
        postgres_server.start()
