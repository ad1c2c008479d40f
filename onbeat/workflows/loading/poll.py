"""Reads a step's `poll`."""

from msgspec.structs import replace

from onbeat.core.due_times import is_time_of_day, parse_due
from onbeat.core.places import Place
from onbeat.expressions.expression import OUTPUT, STATUS_FUNCTIONS, ZONE
from onbeat.expressions.rendering import check_condition
from onbeat.expressions.syntax import parse
from onbeat.expressions.usage import Usage
from onbeat.workflows.graph import Poll
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.keys import POLL_KEYS

_EXAMPLE = "{every: 1m, timeout: 2h}"
_HINTS = dict.fromkeys(["interval", "delay"], " Did you mean 'every'?")


def read_poll(place: Place, kind: Kind, usage: Usage, allowed: tuple[str, ...]) -> Poll:
    if kind.only_asks_engine:
        raise place.error(f"poll repeats a step that executes something, and {kind.name} does not")
    found = fields.given(fields.settings(place, "poll", _EXAMPLE, POLL_KEYS, _HINTS))
    if "timeout" not in found:
        raise place.error(f"poll needs a timeout, such as {_EXAMPLE} or {{timeout: '06:00'}}")
    poll = Poll(found["timeout"].check(parse_due, fields.fixed(found["timeout"], "timeout")))
    if is_time_of_day(poll.timeout):
        usage.variables.add(ZONE)
    if "every" in found:
        poll = replace(poll, every_ms=fields.duration(found["every"], "every"))
    if "until" in found:
        until = parse(found["until"].check(check_condition, fields.typed(found["until"], "until")))
        if called := until.functions.intersection(STATUS_FUNCTIONS):
            raise found["until"].error(f"{min(called)}() works only in `if`")
        usage.note(until, found["until"], (*allowed, OUTPUT))
        poll = replace(poll, until=until.source)
    return poll
