"""The installer for hosts that load Forge from a file which holds nothing else."""

import hashlib
import json
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core.errors import InputError, describe
from forge.hosts.installer import FileEdit, Finding, Installer
from forge.hosts.json_hooks.commands import hook_command, program_of
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings
from forge.hosts.programs import check_reach, check_version

#: The closing quote is optional, so that a line full of open strings is scanned only once.
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"?')
#: The digests of the code in the plugins of earlier releases, which still stop an agent.
_RELEASED_PLUGINS = ("344d282410f9879d", "beffe98162d25f3f")


class OwnFile(Installer):
    """Writes, deletes and checks one file of Forge's own in each scope."""

    #: The oldest version of the host that is known to obey Forge, and the npm package to update.
    tested_version: str
    package: str

    @abstractmethod
    def content(self, scope: str, *, strict: bool) -> str:
        """Return what the file should hold. Each command in it must be a JSON string."""

    @abstractmethod
    def obstacles(self, scopes: list[str]) -> Iterable[Finding]:
        """Yield whatever keeps the host, if it starts here, from loading any of these scopes."""

    def plan_install(self, scope: str, policy_dir: str, *, strict: bool) -> list[FileEdit]:
        """Return the edit that writes the file, unless it is already as it should be."""
        present = self._text(scope)
        if self._is_strict(present) and scope == "project" and not strict:
            self.context.note("the hooks stay strict. To change that, uninstall them first")
            strict = True
        wanted = self.content(scope, strict=strict and scope == "project")
        return [] if present == wanted else [FileEdit(self.paths[scope], wanted)]

    def plan_uninstall(self, scope: str, policy_dir: str) -> list[FileEdit]:
        """Return the edit that deletes the file, if it is there."""
        path = self.paths[scope]
        return [FileEdit(path, None)] if os.path.lexists(path) else []

    def installed_scopes(self) -> list[str]:
        """Return the scopes whose file can be read and calls Forge."""
        scopes = []
        for scope in self.paths:
            with suppress(OSError):
                if self._commands(self._text(scope)):
                    scopes.append(scope)
        return scopes

    def diagnose(self) -> Iterator[Finding]:
        """Check that each file is intact, that the host loads one here, and that Forge starts."""
        scopes = self.installed_scopes()
        try:
            for scope, path in self.paths.items():
                if os.path.lexists(path):
                    yield self._check_file(scope)
            if scopes:
                users = self._programs([scope for scope in scopes if scope == "user"])
                for program in self._programs(scopes):
                    yield check_reach(program, self, is_users=program in users)
                yield from self.obstacles(scopes)
                yield self.check_version()
        except (InputError, OSError) as error:
            yield Finding("failure", describe(error), "repair that file")

    def check_version(self) -> Finding:
        """Check that the host is no older than the version that Forge was tested with."""
        text = "is older than any version known to obey these hooks"
        too_old = Finding("warning", text, f"update it: npm install -g {self.package}")
        return check_version(self.host, [(self.tested_version, too_old)], self.context)

    def here(self) -> Path:
        """Return the folder in which the person would start the host."""
        return self.context.cwd().resolve()

    def what_a_project_misses(self, cases: str) -> list[str]:
        """Return the advice for project scope. `cases` says when the host skips that scope."""
        return [
            f"{self.host.title} does not load this file {cases}. "
            "Until you commit it, git clean or git stash can also remove it.",
            f"To cover every folder, run: forge hooks install {self.host.name} --scope user",
        ]

    def out_of_reach(self) -> Finding:
        """Return the finding for a folder from which the host does not see the project's file."""
        name, title, root = self.host.name, self.host.title, self.project.root
        text = f"{title} does not load {self.paths['project']} when it starts in {self.here()}"
        fix = f"start it in {root}, or run: forge hooks install {name} --scope user"
        return Finding("failure", text, fix)

    def _check_file(self, scope: str) -> Finding:
        path, present = self.paths[scope], self._text(scope)
        wanted = self.content(scope, strict=self._is_strict(present))
        if self._without_commands(present) == self._without_commands(wanted):
            return Finding("ok", f"hooks are installed in {path}")
        fix = f"forge hooks install {self.host.name} --scope {scope}"
        code = present.partition("\n};\n")[2].encode()
        if hashlib.sha256(code).hexdigest()[:16] in _RELEASED_PLUGINS:
            return Finding("warning", f"{path} works, but comes from an earlier Forge", fix)
        text = f"{path} was edited or comes from another version of Forge, so it may not work"
        return Finding("failure", text, fix)

    def _text(self, scope: str) -> str:
        content = files.read_bytes(self.paths[scope], MAX_SETTINGS_BYTES) or b""
        return content.decode(errors="replace").replace("\r\n", "\n")

    def _commands(self, text: str) -> list[str]:
        """Return the commands that call Forge, each still written as a JSON string."""
        call = f" hooks run {self.host.name}"
        return [string for string in _JSON_STRING.findall(text) if call in string]

    def _without_commands(self, text: str) -> str:
        # The path to Forge may differ, because one machine can have several copies.
        for command in self._commands(text):
            text = text.replace(command, '""')
        return text

    def _is_strict(self, text: str) -> bool:
        strict = hook_command(self.host.name, "project", gates=True, strict=True, warns=False)
        return json.dumps(strict) in self._commands(text)

    def _programs(self, scopes: list[str]) -> list[str]:
        programs = set()
        for scope in scopes:
            for command in self._commands(self._text(scope)):
                with suppress(ValueError):  # The person may have edited the command.
                    programs.add(program_of(json.loads(command)))
        return sorted(programs)


def read_commented_settings(path: Path) -> Settings:
    """Return a host's own settings, which may hold comments. A missing file counts as empty."""
    text = (files.read_bytes(path, MAX_SETTINGS_BYTES) or b"").decode("utf-8-sig", "replace")
    # Strings are matched too, and kept, so that the slashes of an address are no comment.
    for noise in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
        text = re.sub(f"({_JSON_STRING.pattern})|{noise}", r"\1", text, flags=re.DOTALL)
    try:
        settings = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error})") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold a JSON object")
    return settings
