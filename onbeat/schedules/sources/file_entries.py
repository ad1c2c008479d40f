"""The entries of a file's `schedules:`, which use the command line's words."""

from typing import Any, get_args

from onbeat.api.records import MisfirePolicy, OverlapPolicy, OverlapScope
from onbeat.api.requests import ScheduleRequest
from onbeat.core.names import did_you_mean
from onbeat.core.places import Place
from onbeat.engine.runs.body import check_tags
from onbeat.schedules.settings import read_cadence, read_name
from onbeat.workflows.loading import fields

_TEXT = {
    "name": "name",
    "every": "interval",
    "cron": "cron",
    "tz": "timezone",
    "jitter": "jitter",
    "from": "from",
    "until": "until",
}
_CHOICES = {
    "overlap": ("overlapPolicy", get_args(OverlapPolicy)),
    "overlap_scope": ("overlapScope", get_args(OverlapScope)),
    "misfire": ("misfirePolicy", get_args(MisfirePolicy)),
}
_KEYS = (*_TEXT, *_CHOICES, "input", "misfire_grace", "pause_after_failures", "tags", "requires")
_HINTS = {
    "interval": " Did you mean 'every'?",
    "timezone": " Did you mean 'tz'?",
    "tag": " Did you mean 'tags'?",
}


def check_entries(_value: Any, place: Place) -> list[ScheduleRequest]:
    """Each entry as a request, less its body."""
    if not isinstance(place.content, list):
        raise place.error("schedules is a list, such as schedules: [{every: 5m}]")
    requests = [_read_entry(entry) for entry in place.content]
    seen = set()
    for entry, request in zip(place.content, requests, strict=True):
        name = request.get("name")
        if len(requests) > 1 and name is None:
            raise entry.error("each of several schedules needs a name; add one, such as name: nightly")
        if name in seen:
            raise entry.error(f"two schedules are named {name!r}; rename one")
        seen.add(name)
        # As of the epoch: a file stays valid after its schedule has run out.
        entry.check(read_cadence, request, 0)
    return requests


def _read_entry(entry: Place) -> ScheduleRequest:
    if isinstance(entry.content, dict):
        entry.content = {key.replace("-", "_"): value for key, value in entry.content.items()}
    request: Any = {"misfirePolicy": "skip"}
    for key, place in fields.given(fields.settings(entry, "a schedule", "every: 5m", _KEYS, _HINTS)).items():
        if key in _TEXT:
            request[_TEXT[key]] = fields.fixed(place, key)
        elif key in _CHOICES:
            field, choices = _CHOICES[key]
            request[field] = chosen = fields.fixed(place, key)
            if chosen not in choices:
                raise place.error(
                    f"{key} is one of {', '.join(choices)}, not {chosen!r}.{did_you_mean(chosen, choices)}"
                )
        elif key == "input":
            fields.entries(place, key, "region: eu")
            request[key] = place.value()
        elif key == "misfire_grace":
            request["misfireGraceMs"] = fields.duration(place, key)
        elif key == "pause_after_failures":
            request["pauseAfterFailures"] = fields.whole_number(place, key)
        elif key == "tags":
            members = place.content if isinstance(place.content, list) else [place]
            request[key] = list(place.check(check_tags, [fields.fixed(member, "a tag") for member in members]))
        else:
            request[key] = fields.capability(place)
    if "name" in request:
        request["name"] = entry.at("name").check(read_name, request["name"])
    return request  # type: ignore[no-any-return]
