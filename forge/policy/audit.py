"""Checks every policy file of a project, not only those of one change."""

from datetime import datetime
from typing import NamedTuple

from forge.policy.config import Config
from forge.policy.layers import expiry
from forge.policy.schema import CEILING_KEYS


class Audit(NamedTuple):
    problems: list[str]
    #: What is valid, and yet does not do what it seems to.
    remarks: list[str]
    change_files: int


def audit(config: Config, now: datetime) -> Audit:
    problems, remarks = list(config.document.problems), []
    documents = [config.read_change_file(path) for path in config.change_files()]
    for document in documents:
        problems += document.problems
        if last_day := expiry(config, document, now):
            remarks.append(f"{document.name} expired after {last_day}, and is ignored")
        budget = document.values.get("budget", {})
        for key in CEILING_KEYS:
            hard = config.table("hard").get(key)
            if hard is not None and key in budget and (budget[key] is None or budget[key] > hard):
                remarks.append(f"{document.name}: {key} is above [hard], which holds instead")
    folder = config.table("settings").get("policy_dir")
    if folder and not any((root / folder).is_dir() for root in config.roots):
        remarks.append(f"policy_dir names {folder}, and there is no such folder yet")
    return Audit(problems, remarks, len(documents))
