"""Reads a file's `vars:`, `calendars:` and `handlers:`. A handler's keys are the flags of `handler set`."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from onbeat.api.records import EventType
from onbeat.api.requests import AppliedFile, HandlerRequest
from onbeat.core.faults import on_its_own
from onbeat.core.names import check_name, did_you_mean
from onbeat.core.places import Place, exact_value, typed
from onbeat.core.text import WORKFLOW_SUFFIXES
from onbeat.core.yaml_output import to_yaml
from onbeat.engine.events.handler_requests import chosen_schedules
from onbeat.engine.runs.body import FIELDS_OF_KIND, STEP_OPTIONS
from onbeat.engine.runs.stored_vars import check_var
from onbeat.schedules.cadence import CALENDAR_KEYS, read_calendar, read_calendar_map
from onbeat.schedules.calendar_commands import check_calendar_name
from onbeat.sdk.declaring_files import SUBJECTS, declaring_root
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.actions import find_kind

HANDLER_ACTIONS = ("run", "file", "workflow", "node")
HANDLER_KEYS = (
    *("on", "if", "schedule", "schedule_tag", "all_schedules"),
    *(*HANDLER_ACTIONS, "config", "input", "tags", "requires", "priority", *STEP_OPTIONS),
)
_HINTS = {
    "uses": " Did you mean 'node'?",
    "with": " Did you mean 'config'?",
    "tag": " Did you mean 'tags'?",
    "condition": " Did you mean 'if'?",
    "steps": " Put them in a workflow, and name it with `workflow`.",
}


class CalendarText(NamedTuple):
    body: str
    packed: str


class Declaration(NamedTuple):
    subject: Any
    name: str
    place: Place
    value: str | CalendarText | HandlerRequest


def read_declarations(file: AppliedFile, kinds: Mapping[str, Kind]) -> list[Declaration] | None:
    """None for a workflow or a Python app."""
    root = declaring_root(file["path"], file["body"]) if "body" in file else None
    if root is None:
        return None
    maps = {} if root.is_null else fields.given(fields.settings(root, "the file", "vars: {}", (*SUBJECTS, "$schema")))
    found, included = [], file.get("included", {})
    for key, subject in SUBJECTS.items():
        for name, place in fields.entries(maps[key], key, f"{key}: {{NAME: …}}").items() if key in maps else ():
            value: str | CalendarText | HandlerRequest
            with on_its_own:
                if subject == "var":
                    value = _var(name, place)
                elif subject == "calendar":
                    value = _calendar(name, place, included)
                else:
                    value = _handler(name, place, included, kinds)
                found.append(Declaration(subject, name, place, value))
    return found


def _var(name: str, place: Place) -> str:
    if place.is_null:
        raise place.error(f'the var {name[:60]} has no value; write "" if it is empty')
    value = typed(place, f"the var {name[:60]}")
    if value.strip():
        fields.fixed(place, "a var")
    place.check(check_var, name, value)
    return value


def _included(place: Place, included: Mapping[str, str]) -> tuple[str, str]:
    """Its text and its name."""
    if (name := fields.fixed(place, "file")) not in included:
        raise place.error(f"the text of {name[:200]} was not sent; give it under `included`")
    return included[name], os.path.basename(name)


def _calendar(name: str, place: Place, included: Mapping[str, str]) -> CalendarText:
    place.check(check_calendar_name, name)
    found = fields.settings(place, "a calendar", "closed: [2030-12-24]", (*CALENDAR_KEYS, "file"))
    if "file" not in found:
        return CalendarText(to_yaml(place.value()), read_calendar_map(place))
    if len(found) > 1:
        raise found["file"].error("a calendar has either a file or its own days; keep one")
    text, filename = _included(found["file"], included)
    return CalendarText(text, read_calendar(text, filename))


def _handler(name: str, entry: Place, included: Mapping[str, str], kinds: Mapping[str, Kind]) -> HandlerRequest:
    entry.check(check_name, name, "handler name")
    found = fields.given(fields.settings(entry, "a handler", "{on: run.failed, run: ./page.sh}", HANDLER_KEYS, _HINTS))
    actions = [key for key in found if key in HANDLER_ACTIONS]
    if "on" not in found or len(actions) != 1:
        raise entry.error(f"a handler needs `on`, and exactly one of {', '.join(HANDLER_ACTIONS)}")
    if "config" in found and actions != ["node"]:
        raise found["config"].error("config goes with node; to pass values to anything else, use input")
    request: Any = _action(actions[0], found, included, kinds)
    for key, place in found.items():
        if key in STEP_OPTIONS and key not in FIELDS_OF_KIND[request["kind"]]:
            raise place.error(f"{key} does not apply to a workflow; set it in the workflow's file")
        if key not in (*actions, "config"):
            request |= _setting(key, place)
    entry.check(chosen_schedules, request)
    return request  # type: ignore[no-any-return]


def _action(key: str, found: dict[str, Place], included: Mapping[str, str], kinds: Mapping[str, Kind]) -> Any:
    place = found[key]
    if key == "workflow":
        return {"kind": "graph", "target": fields.fixed(place, key)}
    if key == "file":
        text, name = _included(place, included)
        is_pipeline = name.lower().endswith(WORKFLOW_SUFFIXES)
        return {"kind": "pipeline" if is_pipeline else "script", "target": name, "body": text}
    if key == "run":
        kind, config = kinds["shell"], {key: place}
    else:
        kind = find_kind(place, kinds)
        config = fields.entries(found["config"], "config", "config: {key: value}") if "config" in found else {}
    values = {name: kind.read_value(name, member) for name, member in config.items()}
    return {"kind": "node", "target": kind.name, "config": values}


def _setting(key: str, place: Place) -> dict[str, Any]:
    match key:
        case "on":
            return {key: list(map(_event_type, fields.members(place)))}
        case "schedule" | "tags":
            return {key: [fields.fixed(member, key) for member in fields.members(place)]}
        case "if":
            return {"condition": typed(place, key)}
        case "schedule_tag":
            return {"scheduleTag": fields.fixed(place, key)}
        case "all_schedules":
            return {"allSchedules": fields.boolean(place, key)}
        case "input":
            fields.entries(place, key, "region: eu")
            return {key: exact_value(place)}
        case "env":
            return {key: {name: member.content for name, member in fields.environment(place).items()}}
        case "retries":
            return {key: fields.whole_number(place, key, 0)}
        case "priority":
            return {key: fields.priority(place)}
    return {key: typed(place, key)}


def _event_type(place: Place) -> str:
    text, known = fields.fixed(place, "on"), get_args(EventType)
    if text not in known:
        hint = did_you_mean(text, known) or f" Use {', '.join(known)}."
        raise place.error(f"unknown event {text[:60]!r}.{hint}")
    return text
