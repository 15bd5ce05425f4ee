"""Where each host keeps the system-wide settings that only an administrator can change."""

import sys
from pathlib import Path

from forge.core.context import Context

_MAC = "/Library/Application Support"
#: Each host's folder on Linux, macOS and Windows.
FOLDERS = {
    "claude": ("/etc/claude-code", f"{_MAC}/ClaudeCode", "C:/Program Files/ClaudeCode"),
    "codex": ("/etc/codex", "/etc/codex", "C:/ProgramData/OpenAI/Codex"),
    "gemini": ("/etc/gemini-cli", f"{_MAC}/GeminiCli", "C:/ProgramData/gemini-cli"),
    "copilot": ("/etc/github-copilot", f"{_MAC}/GitHubCopilot", "C:/Program Files/GitHubCopilot"),
    "copilot hooks": (
        "/etc/github-copilot",
        "/etc/github-copilot",
        "C:/ProgramData/GitHub/Copilot",
    ),
}
_HOOK_FILES = {
    "claude": ("claude", "managed-settings.d/forge-budget.json"),
    "codex": ("codex", "hooks.json"),
    "gemini": ("gemini", "settings.json"),
    "copilot": ("copilot hooks", "policy.d/forge-budget.json"),
}


def managed_folder(name: str) -> Path:
    """Return one of `FOLDERS` for this system."""
    return Path(FOLDERS[name][{"darwin": 1, "win32": 2}.get(sys.platform, 0)])


def managed_hook_file(host: str, context: Context) -> Path | None:
    """Return the file for Forge's hooks in the managed scope, if the host has that scope."""
    if host == "gemini" and (moved := context.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH")):
        return Path(moved)
    if host not in _HOOK_FILES:
        return None
    folder, name = _HOOK_FILES[host]
    return managed_folder(folder) / name
