"""The JSON Schema of the files that `apply` takes."""

from collections.abc import Mapping
from typing import get_args

from onbeat.api.records import EventType
from onbeat.api.settings import ENTRY_KEYS, SETTINGS, Setting
from onbeat.schedules.cadence import CALENDAR_KEYS
from onbeat.sdk.declaring_files import SUBJECTS
from onbeat.server.apply.declarations import HANDLER_ACTIONS, HANDLER_KEYS
from onbeat.workflows.kinds.base import MAP, Kind
from onbeat.workflows.loading.keys import (
    DURATION,
    PRIORITY,
    STEP_SETTINGS,
    TEXT,
    TEXTS,
    TOP_KEYS,
    Rule,
    closed_map,
    count,
    described,
)
from onbeat.workflows.loading.schema import config_rules, given, kind_name, step_definitions

# What a schedule and a handler both say about their runs.
_RUN_KEYS = {
    "input": described(MAP, "The input of each run."),
    "tags": described(TEXTS, "Tags for each run."),
    "requires": STEP_SETTINGS["requires"],
    "priority": PRIORITY,
}


def file_schema(kinds: Mapping[str, Kind]) -> Rule:
    workflow_keys = {**TOP_KEYS, "schedules": described({"type": "array", "items": _schedule()}, "When it runs.")}
    entries = {
        "var": described({"type": ["string", "number", "boolean"]}, "Read as ${{ vars.NAME }}."),
        "calendar": closed_map({**{key: {} for key in CALENDAR_KEYS}, "file": TEXT}),
        "handler": _handler(kinds),
    }
    maps = {
        key: described({**MAP, "additionalProperties": entries[subject]}, "By name, in a file without steps.")
        for key, subject in SUBJECTS.items()
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "onbeat file",
        **closed_map(workflow_keys | maps),
        "if": {"anyOf": [{"required": [key]} for key in maps]},
        "then": {"propertyNames": {"enum": [*maps, "$schema"]}},
        "else": {"oneOf": [given("steps"), given("nodes")]},
        "definitions": step_definitions(kinds),
    }


def _schedule() -> Rule:
    rules = {setting.key: described(_setting(setting), setting.help) for setting in SETTINGS} | _RUN_KEYS
    entry = closed_map({key: rules[key] for key in ENTRY_KEYS})
    # A key may also be spelled as its flag is.
    dashed = {f"^{key.replace('_', '[-_]')}$": rule for key, rule in entry["properties"].items() if "_" in key}
    return {**entry, "patternProperties": dashed}


def _setting(setting: Setting) -> Rule:
    if setting.choices:
        return {"enum": list(setting.choices)}
    if setting.takes == "count":
        return count(most=setting.most)
    if setting.metavar == "DURATION" or setting.takes == "duration":
        return DURATION
    return TEXTS if setting.is_repeatable else TEXT


def _handler(kinds: Mapping[str, Kind]) -> Rule:
    event = {"enum": list(get_args(EventType))}
    rules = {
        **STEP_SETTINGS,
        **_RUN_KEYS,
        "on": described({"anyOf": [event, {"type": "array", "items": event}]}, "The events that start it."),
        "schedule": TEXTS,
        "all_schedules": {"type": "boolean"},
        "run": TEXTS,
        "node": kind_name(kinds),
        "config": MAP,
        "retries": count(0),
    }
    return {
        **closed_map({key: rules.get(key, TEXT) for key in HANDLER_KEYS}, ["on"]),
        "oneOf": list(map(given, HANDLER_ACTIONS)),
        "allOf": config_rules(kinds, "node", "config"),
    }
