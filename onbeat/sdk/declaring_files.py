"""Recognises the files that declare vars, calendars and handlers."""

import os

from onbeat.core.places import Place
from onbeat.core.yaml import checked_text, read_places

SUBJECTS = {"vars": "var", "calendars": "calendar", "handlers": "handler"}
WORKFLOW_KEYS = ("steps", "nodes", "schedules")


def is_named_for_onbeat(path: str) -> bool:
    """In a folder only these are read for the keys of `SUBJECTS`, which other tools use too."""
    return f".{os.path.basename(path).lower()}".endswith((".onbeat.yaml", ".onbeat.yml"))


def declaring_root(path: str, text: str) -> Place | None:
    """None for a workflow."""
    is_named = is_named_for_onbeat(path)
    if not (is_named or any(key in text for key in SUBJECTS)):
        return None
    root = read_places(checked_text(text, path), path)
    keys = root.content.keys() if isinstance(root.content, dict) else set[str]()
    return root if keys.isdisjoint(WORKFLOW_KEYS) and (is_named or not keys.isdisjoint(SUBJECTS)) else None


def included_files(root: Place) -> list[Place]:
    """Each `file:` of a calendar or a handler."""
    maps = (found for key in ("calendars", "handlers") if (found := root.at(key)) is not root)
    entries = (entry for each in maps if isinstance(each.content, dict) for entry in each.content.values())
    files = (entry.content.get("file") for entry in entries if isinstance(entry.content, dict))
    return [file for file in files if file and not file.is_null]
