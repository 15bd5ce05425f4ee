"""Says when OpenCode loads Forge's plugin, and when it does not."""

import re
from collections.abc import Iterator, Sequence

from forge.hosts.installer import Finding
from forge.hosts.plugins.installing import PluginInstaller


class OpenCodeInstaller(PluginInstaller):
    """Installs the plugin into OpenCode, which asks for no trust."""

    tested_version = "1.18.33"
    package = "opencode-ai"

    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""
        steps = ["Restart OpenCode. With --pure it skips plugins, and so the budget."]
        if scope == "project":
            steps += self.what_a_project_misses("in a submodule, or in a worktree that lacks it")
        return steps

    def obstacles(self, scopes: list[str]) -> Iterator[Finding]:
        """Yield the variables and the folders that keep OpenCode from loading the plugin."""
        only_project = "user" not in scopes
        switches = ["OPENCODE_PURE", *(["OPENCODE_DISABLE_PROJECT_CONFIG"] if only_project else [])]
        for name in switches:
            if self.context.env.get(name, "").lower() in ("1", "true"):
                text = f"{name} is set, so OpenCode does not load the plugin"
                yield Finding("failure", text, f"unset {name}")
        if only_project and not self._finds_project():
            yield self.out_of_reach()

    def check_version(self) -> Finding:
        """Check the version. OpenCode 2 has another kind of plugin, which is not tested."""
        finding = super().check_version()
        if finding.level == "ok" and not re.search(r" 1\.\d+\.\d+", finding.text):
            text = "this plugin is written for OpenCode 1, and may not stop a later version"
            return Finding("failure", text, f"npm install -g {self.package}@1, or upgrade Forge")
        return finding

    def _finds_project(self) -> bool:
        """OpenCode looks upwards from its folder, as far as the top of the repository."""
        for folder in (self.here(), *self.here().parents):
            if folder == self.project.root or (folder / ".git").exists():
                return folder == self.project.root
        return False
