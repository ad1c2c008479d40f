"""Schedules that follow the runs of a workflow, or of another schedule."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, Invalid, NotFound, about
from onbeat.core.values import to_json
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.state import Run
from onbeat.schedules.events.accepting import accept
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.stores.repository import Schedules, named_by_narrow_key
from onbeat.schedules.ticking.stored_events import Event, source_of
from onbeat.schedules.triggers import UPSTREAM_KINDS, Upstream
from onbeat.secrets.vault import shown_json, vault_of
from onbeat.storage.memory import cached
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Prepared
from onbeat.storage.tables import upstreams
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows

_FOLLOWERS = Prepared(select(upstreams.c.schedule_id).where(among(upstreams.c.source, "sources")))
_OF_NARROW_KEY = "narrow"  # a kind of source that nothing can follow
_INSERT, _DELETE = Insert(upstreams), Delete(upstreams)


class Planned(NamedTuple):
    """A schedule as it is about to be stored."""

    id: str | None  # None if it is new
    name: str | None
    settings: Settings


def upstreams_of(settings: Settings | None) -> tuple[Upstream, ...]:
    return settings.triggers.upstreams if settings and settings.triggers else ()


def with_upstreams(settings: Settings, changed: Iterable[Upstream]) -> Settings:
    assert settings.triggers
    return replace(settings, triggers=replace(settings.triggers, upstreams=tuple(changed)))


def sources_of_schedule(schedule_id: str | None, name: str | None) -> list[str]:
    return [f"schedule:{each}" for each in (schedule_id, name) if each]


def followers_of(tx: Tx, sources: Collection[str]) -> list[Schedule]:
    """Each source is `workflow:NAME`, or `schedule:` and a name or an id."""
    if not (sources and _is_anything_followed(tx)):
        return []
    return list(Schedules.of(tx).get(sorted(tx.scalars(_FOLLOWERS, sources=list(sources)))).values())


@cached
def _is_anything_followed(tx: Tx) -> bool:
    return tx.first(upstreams.select().limit(1)) is not None


def relink(tx: Tx, schedule_id: str, before: Settings | None, after: Settings | None) -> None:
    old, new = ({upstream.source for upstream in upstreams_of(settings)} for settings in (before, after))
    tx.write_many(_DELETE, [(source, schedule_id) for source in old - new])
    tx.write_many(_INSERT, [(source, schedule_id) for source in new - old])


def follow_rename(tx: Tx, schedule: Schedule, old_name: str) -> None:
    old, new = f"schedule:{old_name}", f"schedule:{schedule.label}"
    for follower in followers_of(tx, [old]):
        before = follower.settings
        renamed = (replace(each, source=new) if each.source == old else each for each in upstreams_of(before))
        follower.configure(follower.name, with_upstreams(before, renamed))
        relink(tx, follower.id, before, follower.settings)


def existing_sources(tx: Tx, wanted: Iterable[Upstream]) -> set[str]:
    """What these may mean, of the workflows and schedules that there are."""
    names = list({name for each in wanted for name in (each.name, each.source.partition(":")[2]) if name})
    schedules = Schedules.of(tx)
    schedules.look_up_names(taken := schedules.taken(names))
    ids = [*filter(None, map(schedules.named, taken)), *(name for name in names if name.startswith("sch-"))]
    found = {name for each in schedules.get(ids).values() for name in (each.id, each.followed_name) if name}
    workflows = tx.service(Workflows).existing(tx, names)
    kinds = {"schedule": found, "workflow": workflows, _OF_NARROW_KEY: taken - found}
    return {f"{kind}:{name}" for kind, existing in kinds.items() for name in existing}


def missing_upstream(tx: Tx, settings: Settings) -> str | None:
    existing = existing_sources(tx, wanted) if (wanted := upstreams_of(settings)) else set()
    return next((upstream.source for upstream in wanted if upstream.source not in existing), None)


@about("afterRun")
def resolved(settings: Settings, existing: Collection[str]) -> Settings:
    """With the source of each upstream, which must be one of `existing`."""
    found = []
    for upstream in upstreams_of(settings):
        meanings = [upstream.source] if upstream.source else [f"{kind}:{upstream.name}" for kind in UPSTREAM_KINDS]
        sources = [source for source in meanings if source in existing]
        if not sources:
            kind, _, name = upstream.source.partition(":")
            if f"{_OF_NARROW_KEY}:{name or upstream.name}" in existing:
                raise named_by_narrow_key(name or upstream.name)
            raise NotFound(f"there is no {kind or 'workflow or schedule'} {name or upstream.name!r} to run after")
        if len(sources) > 1:
            raise Invalid(f"{upstream.name!r} is both a workflow and a schedule; write {' or '.join(sources)}")
        found.append(replace(upstream, source=sources[0]))
    return with_upstreams(settings, found) if found else settings


def refuse_cycles(tx: Tx, planned: Iterable[Planned], leaving: Collection[str] = ()) -> None:
    """Only what comes after the `planned` schedules is read."""
    known = list(planned)
    seen = {*leaving, *(each.id for each in known)}
    reached = known
    while reached:
        followers = followers_of(tx, {source for each in reached for source in sources_of(each)})
        reached = [Planned(each.id, each.name, each.settings) for each in followers if each.id not in seen]
        seen.update(each.id for each in reached)
        known += reached
    order = TopologicalSorter[int | str]()
    for position, each in enumerate(known):
        order.add(position, *(upstream.source for upstream in upstreams_of(each.settings)))
        for source in sources_of(each):
            order.add(source, position)
    try:
        order.prepare()
    except CycleError as error:
        ring = [source for source in error.args[1][1:] if isinstance(source, str)]
        raise Conflict(
            f"these runs would follow one another for ever: {' → '.join([*ring[:20], ring[0]])}", field="afterRun"
        ) from None


def sources_of(schedule: Planned | Schedule) -> list[str]:
    """What its runs count as, to those that follow."""
    body = schedule.settings.body
    return sources_of_schedule(schedule.id, schedule.name) + [f"workflow:{body.target}"] * (body.kind in WORKFLOW_KINDS)


def start_followers(tx: Tx, ended: list[Run]) -> None:
    """A handler's run starts none, as it raises no events."""
    succeeded = [run for run in ended if run.status == "succeeded" and not run.context.quiet]
    if not (succeeded and _is_anything_followed(tx)):
        return
    schedules = Schedules.of(tx).get(run.schedule_id for run in succeeded if run.schedule_id)
    sources = {run: _sources_of_run(run, schedules) for run in succeeded}
    following: dict[str, list[tuple[Schedule, Upstream]]] = {}
    for follower in followers_of(tx, {source for each in sources.values() for source in each}):
        for upstream in upstreams_of(follower.settings):
            following.setdefault(upstream.source, []).append((follower, upstream))
    followed = [run for run in succeeded if not following.keys().isdisjoint(sources[run])]
    events = []
    for run, output in zip(followed, Outputs.of(tx).read(followed), strict=True):
        at = run.created_at if run.scheduled_at is None else run.scheduled_at
        facts = {"run_id": run.id, "output": output and msgspec.Raw(_copy(tx, output)), "scheduled_at": to_iso(at)}
        for follower, upstream in (pair for source in sources[run] for pair in following.get(source, ())):
            event = Event(follower.id, "after", at, to_json({"upstream": {upstream.name: facts}}))
            event.source, event.hops = source_of(upstream), run.context.hops + 1
            events.append((follower, event))
    if events:
        accept(tx, events)


def _sources_of_run(run: Run, schedules: Mapping[str, Schedule]) -> list[str]:
    schedule = schedules.get(run.schedule_id or "")
    own = sources_of_schedule(schedule.id, schedule.followed_name) if schedule else []
    return [f"workflow:{run.workflow}", *own] if run.workflow else own


def _copy(tx: Tx, stored: str) -> str:
    try:
        return vault_of(tx).unsealed(stored)
    except Invalid:  # the key has changed
        return shown_json(stored)
