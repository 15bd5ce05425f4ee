"""Names the commands that only a person may run. The guard and the hosts' rules refuse them."""

FOR_PEOPLE = (
    "budget reset",
    "budget void",
    "budget grant",
    "budget close",
    "policy set",
    "hooks uninstall",
)
