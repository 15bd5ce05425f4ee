"""What the guard and the hosts must both know about agents' commands."""

#: Finds each file that an `apply_patch` names.
PATCHED_FILE = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"
#: Only a person may run these. The guard and the hosts' own rules refuse them to agents.
FOR_PEOPLE = (
    "budget reset",
    "budget void",
    "budget grant",
    "grant",
    "pause",
    "budget close",
    "policy set",
    "org set",
    "hooks uninstall",
    "uninstall",
)
