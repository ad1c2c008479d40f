"""From a request, or a file's entry, to a handler."""

from collections.abc import Iterable
from typing import TypeVar

from onbeat.api.records import EventType
from onbeat.api.requests import HandlerRequest
from onbeat.core.errors import Invalid, about
from onbeat.core.names import check_label
from onbeat.engine.events.handlers import Handler
from onbeat.engine.events.payloads import check_event_condition, check_event_fields
from onbeat.engine.runs.body import Body
from onbeat.expressions.expression import Path
from onbeat.storage.transaction import Tx

T = TypeVar("T")
_MOST_LISTED = 100


def chosen_schedules(fields: HandlerRequest) -> list[str]:
    """Checks which events it asks for, and returns the schedules that it names."""
    schedule = fields.get("schedule")
    filters = (schedule is not None) + (fields.get("scheduleTag") is not None) + fields.get("allSchedules", False)
    if filters > 1:
        raise Invalid("give only one of --schedule, --schedule-tag and --all-schedules")
    if "schedule.tick" in _event_types(fields) and not filters:
        raise Invalid(
            "a handler on schedule.tick runs instead of the body, so it must say which schedules it takes: "
            "--schedule REF, --schedule-tag TAG or --all-schedules"
        )
    return [] if schedule is None else _listed(schedule, "schedule")


def make_handler(
    tx: Tx, name: str, fields: HandlerRequest, body: Body, schedule_ids: list[str], read_by_input: Iterable[Path]
) -> Handler:
    event_types, condition, tag = _event_types(fields), fields.get("condition"), fields.get("scheduleTag")
    with about("input"):
        check_event_fields(tx, event_types[0], read_by_input, "the input")
    with about("condition"):
        condition = None if condition is None else check_event_condition(tx, event_types[0], condition)
    with about("scheduleTag"):
        tag = None if tag is None else check_label(tag.strip(), "tag")
    return Handler(
        name,
        one_or_several(event_types),
        body,
        tx.now,
        condition=condition,
        schedule_id=one_or_several(schedule_ids) if schedule_ids else None,
        schedule_tag=tag,
        all_schedules=fields.get("allSchedules", False),
        renders_input=True,
    )


def one_or_several(members: Iterable[T]) -> T | tuple[T, ...]:
    distinct = tuple(dict.fromkeys(members))
    return distinct if len(distinct) > 1 else distinct[0]


def _event_types(fields: HandlerRequest) -> list[EventType]:
    return _listed(fields["on"], "on")


def _listed(given: T | list[T], field: str) -> list[T]:
    members = given if isinstance(given, list) else [given]
    if not 0 < len(members) <= _MOST_LISTED:
        raise Invalid(f"`{field}` has {len(members):,} members; give from 1 to {_MOST_LISTED}", field=field)
    return members
