"""Finds runs whose children would wait for each other's concurrency groups."""

from collections.abc import Callable, Iterator

from onbeat.engine.admission.decisions import Group
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.state import HOLDING, LEAVING, WAITING, Run

_Waits = dict[str, str | None]  # by group, the last descendant in its line; None for the child that is to join it


def cycle_of_waits(
    runs: RunRepository, group_of: Callable[[str], Group], wanted: str, limit: int, lineage: tuple[str, ...]
) -> str | None:
    """Why a child would never get into the group `wanted`, if so. Only a child that joins a line can close a cycle."""
    held = (run.group_name for run in map(runs.get, lineage) if run and run.group_name)
    if not any(group_of(name).places[WAITING] for name in held):
        return None
    stuck: dict[str, _Waits] = {}
    groups = [wanted]
    for name in groups:
        for holder in group_of(name).holders():
            waiting = sorted(_waiting_below(runs, holder), key=lambda run: run.serial)
            stuck[holder] = {run.group_name: run.id for run in waiting if run.group_name}
            if holder in lineage:
                stuck[holder][wanted] = None
            groups += (each for each in stuck[holder] if each not in groups)

    def blocker(name: str, waiter: str | None) -> str | None:
        """A holder that is stuck, if those alone leave no room for the waiter or for one ahead of it."""
        places = group_of(name).places
        staying = {run_id: each for at in (HOLDING, LEAVING) for run_id, each in places[at].items() if run_id in stuck}
        if not staying:
            return None
        line = places[WAITING]
        limits = [*line.values(), limit] if waiter is None else [*line.values()][: [*line].index(waiter) + 1]
        return next(iter(staying)) if len(staying) >= min(*limits, *staying.values()) else None

    while free := [holder for holder, waits in stuck.items() if not any(blocker(*each) for each in waits.items())]:
        for holder in free:
            del stuck[holder]
    links: dict[str, str] = {}
    wait: tuple[str, str | None] = wanted, None
    while wait[0] not in links and (found := blocker(*wait)):
        name, wait = wait[0], next(each for each in stuck[found].items() if blocker(*each))
        links[name] = f"concurrency group {name!r} is held by {found}, whose child needs {wait[0]!r}"
    return f"it would wait for ever, in a cycle: {'; '.join(links.values())}" if links else None


def _waiting_below(runs: RunRepository, run_id: str) -> Iterator[Run]:
    run = runs.get(run_id)
    ids = [each.child_id for each in run.unfinished_states() if each.waiting_for == "child"] if run else []
    loaded = runs.load(filter(None, ids))
    for child in [loaded[each] for each in ids if each in loaded and loaded[each].finished_at is None]:
        if child.place == WAITING:
            yield child
        else:
            yield from _waiting_below(runs, child.id)
