"""Reads the plain settings of a file: text, numbers, durations and maps with known keys."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import get_args

from onbeat.api.records import Priority
from onbeat.core.durations import parse_duration, parse_wait
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.faults import on_its_own, report
from onbeat.core.names import check_name, did_you_mean
from onbeat.core.places import Place
from onbeat.core.places import typed as typed
from onbeat.expressions.expression import OPEN
from onbeat.workflows.graph import Concurrency, GroupPolicy, Retries, Throttle
from onbeat.workflows.loading.keys import CONCURRENCY_KEYS, LARGEST_COUNT, RETRIES_KEYS, THROTTLE_KEYS


def entries(place: Place, what: str, example: str) -> dict[str, Place]:
    if not isinstance(place.content, dict):
        raise place.error(f"{what} must be a map, such as {example}")
    return place.content


def settings(
    place: Place, what: str, example: str, known: Collection[str], hints: Mapping[str, str] = {}
) -> dict[str, Place]:
    """The entries of a map that takes only the keys `known`."""
    found, has_unknown = entries(place, what, example), False
    for key, member in found.items():
        if key not in known:
            hint = hints.get(key) or did_you_mean(key, known) or f" Use {', '.join(known)}."
            if ":" in key:
                hint = " Put a space after the colon."
            report(member.error(f"unknown key {key[:60]!r} in {what}.{hint}"))
            has_unknown = True
    return {key: member for key, member in found.items() if key in known} if has_unknown else found


def given(found: dict[str, Place]) -> dict[str, Place]:
    """Without the keys that were left empty."""
    return {key: place for key, place in found.items() if not place.is_null}


def members(place: Place) -> list[Place]:
    """Those of a list, or else the one value that stands for a list."""
    return place.content if isinstance(place.content, list) else [place]


@contextmanager
def of_request() -> Iterator[None]:
    """Around the reading of values that came in a request: a refusal then names a field, and no file."""
    try:
        yield
    except InvalidFile as error:
        raise Invalid(error.cause, field=error.field) from None


def fixed(place: Place, what: str) -> str:
    """Text that is needed before a run starts."""
    text = typed(place, what)
    if OPEN in text:
        raise place.error(f"{what} cannot hold an expression; write its value out")
    if not text.strip():
        raise place.error(f"{what} is empty; give it a value or remove it")
    return text


def capability(place: Place) -> str:
    if isinstance(place.content, list):
        raise place.error("requires takes one capability, such as requires: gpu")
    return place.check(check_name, fixed(place, "requires"), "capability")


def priority(place: Place) -> str:
    written = fixed(place, "priority")
    if written not in get_args(Priority):
        raise place.error(f"priority must be high, normal or low.{did_you_mean(written, get_args(Priority))}")
    return written


def duration(place: Place, what: str) -> int:
    return place.check(parse_duration, fixed(place, what))


def whole_number(place: Place, what: str, least: int = 1) -> int:
    value = place.value()
    if type(value) not in (int, float) or value % 1 or not least <= value <= LARGEST_COUNT:
        raise place.error(f"{what} must be a whole number from {least} to {LARGEST_COUNT:,}, without quotes")
    return int(value)


def boolean(place: Place, what: str) -> bool:
    value = place.value()
    if not isinstance(value, bool):
        raise place.error(f"{what} must be true or false, without quotes")
    return value


def environment(place: Place) -> dict[str, Place]:
    """Its entries, each of which is text."""
    found = entries(place, "env", "env: {NAME: value}")
    for name, member in found.items():
        if not re.fullmatch(r"[^=\s\0]+", name):
            report(member.error(f"{name[:60]!r} is not a valid variable name; write NAME: value"))
        typed(member, f"env {name}")
    return found


def retries(place: Place) -> Retries | None:
    if isinstance(place.content, str):
        count = whole_number(place, "retries", 0)
        return Retries(count) if count else None
    example = "{max: 3, delay: 5s}"
    hints = dict.fromkeys(["limit", "count", "attempts"], " Did you mean 'max'?")
    found = given(settings(place, "retries", example, RETRIES_KEYS, hints))
    if "max" not in found:
        raise place.error(f"retries needs max, such as {example}")
    usual = Retries(0)
    with on_its_own:
        usual = Retries(whole_number(found["max"], "max", 0))
    delay, longest = usual.delay_ms, usual.max_delay_ms
    if "delay" in found:
        with on_its_own:
            delay = found["delay"].check(parse_wait, fixed(found["delay"], "delay"))
    if "max_delay" in found:
        with on_its_own:
            longest = duration(found["max_delay"], "max_delay")
        delay = min(delay, longest)
    backoff = found["backoff"].value() if "backoff" in found else usual.backoff
    if type(backoff) not in (int, float) or not 1 <= backoff <= 1000:
        raise found["backoff"].error("backoff multiplies each wait; use a number from 1 (constant) to 1000")
    return Retries(usual.max, delay, float(backoff), longest) if usual.max else None


def concurrency(place: Place) -> Concurrency:
    example = "{group: deploys, limit: 1}"
    hints = {"cancel-in-progress": " Write policy: cancel-running.", "key": " Did you mean 'group'?"}
    found = given(settings(place, "concurrency", example, CONCURRENCY_KEYS, hints))
    usual = Concurrency()
    policy = found["policy"].value() if "policy" in found else usual.policy
    if policy not in get_args(GroupPolicy):
        hint = did_you_mean(str(policy), get_args(GroupPolicy))
        report(found["policy"].error(f"policy must be queue, skip or cancel-running.{hint}"))
    return Concurrency(
        group=typed(found["group"], "group") or None if "group" in found else None,
        limit=whole_number(found["limit"], "limit") if "limit" in found else usual.limit,
        policy=policy,
        max_queue=whole_number(found["max_queue"], "max_queue", 0) if "max_queue" in found else usual.max_queue,
    )


def throttle(place: Place) -> Throttle:
    example = "{limit: 10, period: 1m}"
    found = given(settings(place, "throttle", example, THROTTLE_KEYS))
    if "limit" not in found or "period" not in found:
        raise place.error(f"throttle needs both limit and period, such as {example}")
    return Throttle(
        limit=whole_number(found["limit"], "limit"),
        period_ms=duration(found["period"], "period"),
        key=typed(found["key"], "key") or None if "key" in found else None,
    )
