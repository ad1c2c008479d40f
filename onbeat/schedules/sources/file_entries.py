"""The entries of a file's `schedules:`, which use the command line's words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onbeat.api.requests import ScheduleRequest
from onbeat.api.settings import ENTRY_KEYS, SENT_DEFAULTS, SETTINGS, TIMINGS, Setting
from onbeat.core.errors import Invalid
from onbeat.core.faults import on_its_own, report
from onbeat.core.names import did_you_mean
from onbeat.core.places import Place, exact_value
from onbeat.core.yaml import read_places
from onbeat.engine.events.event_input import check_event_input, mentions_vars
from onbeat.engine.runs.body import check_tags
from onbeat.schedules.cadence import check_cadence
from onbeat.schedules.settings import read_expectations, read_name
from onbeat.schedules.triggers import read_triggers
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading import fields

_BY_KEY = {setting.key: setting for setting in SETTINGS}
_HINTS = {
    **{setting.field: f" Did you mean {setting.key!r}?" for setting in SETTINGS},
    "tag": " Did you mean 'tags'?",
}


def check_entries(_value: Any, place: Place) -> list[ScheduleRequest]:
    """Each entry as a request, less its body."""
    if not isinstance(place.content, list):
        raise place.error("schedules is a list, such as schedules: [{every: 5m}]")
    requests: list[ScheduleRequest] = []
    seen = set()
    for entry in place.content:
        with on_its_own:
            request = _read_entry(entry)
            requests.append(request)
            name = request.get("name")
            if len(place.content) > 1 and name is None:
                report(entry.error("each of several schedules needs a name; add one, such as name: nightly"))
            elif name in seen:
                report(entry.error(f"two schedules are named {name!r}; rename one"))
            seen.add(name)
            entry.check(check_cadence, request)
            entry.check(_check_triggers, request)
            entry.check(read_expectations, request)
    return requests


def _check_triggers(request: ScheduleRequest) -> None:
    has_cadence = any(timing.field in request for timing in TIMINGS)
    triggers = read_triggers(request, has_cadence=has_cadence, folder="/")
    if triggers or mentions_vars(request.get("input")):
        check_event_input(request.get("input"), has_events=bool(triggers))


@contextmanager
def at_entry(graph: Graph | None, index: int) -> Iterator[None]:
    """Gives its line to a refusal that depends on what is stored, and so comes after the file was read."""
    try:
        yield
    except Invalid as error:
        if graph is None:
            raise
        entry = read_places(graph.source or "", graph.filename or "").at("schedules", index)
        raise entry.at(*(error.field or "").split(".")).error(error.message) from None


def _read_entry(entry: Place) -> ScheduleRequest:
    if isinstance(entry.content, dict):
        entry.content = {key.replace("-", "_"): value for key, value in entry.content.items()}
    request: Any = dict(SENT_DEFAULTS)
    for key, place in fields.given(fields.settings(entry, "a schedule", "every: 5m", ENTRY_KEYS, _HINTS)).items():
        if setting := _BY_KEY.get(key):
            request[setting.field] = place.check(setting.read, _read_value(setting, place))
        elif key == "input":
            fields.entries(place, key, "region: eu")
            request[key] = exact_value(place)
        elif key == "tags":
            request[key] = list(
                place.check(check_tags, [fields.fixed(member, "a tag") for member in fields.members(place)])
            )
        elif key == "priority":
            request[key] = fields.priority(place)
        else:
            request[key] = fields.capability(place)
    if "name" in request:
        request["name"] = entry.at("name").check(read_name, request["name"])
    return request  # type: ignore[no-any-return]


def _read_value(setting: Setting, place: Place) -> str | int | list[str]:
    key, choices = setting.key, setting.choices
    if setting.is_repeatable and isinstance(place.content, list):
        return [fields.fixed(member, key) for member in place.content]
    if key == "if" and isinstance(place.content, str):  # the one setting that is an expression
        return place.content
    if setting.takes == "duration":
        return fields.duration(place, key)
    if setting.takes == "count":
        return fields.whole_number(place, key)
    text = fields.fixed(place, key)
    if choices and text not in choices:
        raise place.error(f"{key} is one of {', '.join(choices)}, not {text!r}.{did_you_mean(text, choices)}")
    return text
