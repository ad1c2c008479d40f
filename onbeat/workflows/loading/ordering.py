"""Checks how steps depend on each other, without recursion and in one pass over the graph."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import count

from onbeat.core.faults import report
from onbeat.core.names import did_you_mean
from onbeat.core.wording import first_few
from onbeat.expressions.usage import Usage
from onbeat.workflows.loading.steps import ReadStep

_MOST_COMPARED = 10_000


def check_order(steps: dict[str, ReadStep]) -> None:
    are_all_known = True
    hint_for = _hints(steps)
    for read in steps.values():
        for index, need in enumerate(read.step.needs):
            if need not in steps:
                hint = " Write several as a list: [a, b]." if "," in need or " " in need else hint_for(need)
                report(read.place.at("needs", index).error(f"needs names {need[:100]!r}, which is not a step.{hint}"))
                are_all_known = False
        _check_steps_exist(read.usage, steps, hint_for)
    try:
        order = list(TopologicalSorter({name: read.step.needs for name, read in steps.items()}).static_order())
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        places = (steps[name].place for name in cycle)
        blamed = next(place.at("needs") for place in places if place.at("needs") is not place)
        path = " -> ".join(cycle if len(cycle) <= 12 else [*cycle[:6], "…", *cycle[-3:]])
        raise blamed.error(f"these steps need each other in a cycle: {path}; change one of their needs") from None
    if are_all_known:
        _check_upstream(steps, order)


def check_steps_exist(usage: Usage, steps: Collection[str]) -> None:
    _check_steps_exist(usage, steps, _hints(steps))


def _check_steps_exist(usage: Usage, steps: Collection[str], hint_for: Callable[[str], str]) -> None:
    for name, (place, line) in usage.steps.items():
        if name not in steps:
            report(place.error(f"there is no step {name[:100]!r} to read.{hint_for(name)}", text_line=line))


def _hints(steps: Collection[str]) -> Callable[[str], str]:
    """Each compares a name with every id, so in a large file only the first few faults get one."""
    compared = count(0, len(steps))

    @cache  # an inherited env or an alias repeats one fault in many steps
    def hint_for(name: str) -> str:
        if next(compared) >= _MOST_COMPARED:
            return ""
        return did_you_mean(name, steps) or f" The ids are {first_few(list(steps), 10)}."

    return hint_for


def _check_upstream(steps: dict[str, ReadStep], order: list[str]) -> None:
    """Each step read from afar gets a bit. A step's set of bits is dropped once its dependents have it."""
    distant = {name: (read.usage.steps.keys() & steps.keys()) - set(read.step.needs) for name, read in steps.items()}
    bit = {name: index for index, name in enumerate(set().union(*distant.values()))}
    if not bit:
        return
    waiting = Counter(need for read in steps.values() for need in read.step.needs)
    reached: dict[str, int] = {}
    for name in order:
        upstream = 0
        for need in steps[name].step.needs:
            waiting[need] -= 1
            upstream |= reached[need] if waiting[need] else reached.pop(need)
        for other in sorted(distant[name]):
            if not upstream >> bit[other] & 1:
                place, line = steps[name].usage.steps[other]
                fix = "a step cannot read itself" if other == name else f"add {other} to its needs"
                cause = f"step {name!r} reads step {other!r}, which is not upstream of it; {fix}"
                report(place.error(cause, text_line=line))
        if waiting[name]:
            reached[name] = upstream | 1 << bit[name] if name in bit else upstream
