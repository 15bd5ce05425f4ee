"""Says when pi loads Forge's extension, and when it does not."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch

from forge.hosts.installer import Finding
from forge.hosts.own_file import read_commented_settings
from forge.hosts.pi.host import user_folder
from forge.hosts.plugins.installing import PluginInstaller

_TRUST = "start pi here and trust the folder with /trust"


class PiInstaller(PluginInstaller):
    """Installs the extension into pi, which loads a project's only from a trusted folder."""

    tested_version = "1.10.0"
    package = "@earendil-works/pi-coding-agent"

    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""
        steps = ["Restart pi. With --no-extensions it skips extensions, and so the budget."]
        if scope == "project":
            steps.append(f"pi loads a project's extensions only in a trusted folder: {_TRUST}.")
            steps += self.what_a_project_misses("in a subfolder, or in a worktree that lacks it")
        return steps

    def obstacles(self, scopes: list[str]) -> Iterator[Finding]:
        """Yield the settings, the folder or the lack of trust that keep the extension out."""
        for scope in scopes:
            yield from self._exclusions(scope)
        if "user" in scopes:
            return
        if self.here() != self.project.root:
            yield self.out_of_reach()
        elif self._is_trusted():
            yield Finding("ok", "pi trusts this folder")
        else:
            yield Finding("failure", "pi does not trust this folder, so it loads no hook", _TRUST)

    def _exclusions(self, scope: str) -> Iterator[Finding]:
        extension = self.paths[scope]
        names = extension.name, f"extensions/{extension.name}", str(extension)
        for path in dict.fromkeys(self.paths[each].parents[1] for each in (scope, "project")):
            rules = read_commented_settings(path / "settings.json").get("extensions")
            for rule in map(str, rules if isinstance(rules, list) else ()):
                pattern = rule[1:].removeprefix("./")
                if rule.startswith(("-", "!")) and any(fnmatch(name, pattern) for name in names):
                    text = f"{path / 'settings.json'} switches the extension off"
                    yield Finding("failure", text, f'remove "{rule}" from its "extensions"')

    def _is_trusted(self) -> bool:
        own, root = user_folder(self.context), self.project.root
        decisions = read_commented_settings(own / "trust.json")
        for folder in (root, *root.parents):
            decision = decisions.get(str(folder))
            if isinstance(decision, bool):
                return decision
        return read_commented_settings(own / "settings.json").get("defaultProjectTrust") == "always"
