"""Which ready steps a worker takes next.

A claim is one statement on the step's narrow row, and needs no turn. It passes over rows that others have locked.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from sqlalchemy import bindparam, exists, func, select

from onbeat.engine.runs.state import Attempt, Run, StepState, serves
from onbeat.storage.sql import among, update_first
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import instances, live_steps
from onbeat.storage.transaction import Tx

_c = live_steps.c
_IN_LANE = _c.lane == bindparam("in_lane")
_CHOICES = {
    "lane": [_IN_LANE],
    "runs": [_IN_LANE, among(_c.run_id, "run_ids")],
    "step": [
        *(_c.run_id == bindparam("of_run"), _c.step == bindparam("of_step"), _c.item == bindparam("of_item")),
        among(_c.lane, "lanes"),
    ],
}


@cache
def _claim(dialect: str, choice: str) -> Prepared:
    is_listed = exists().where(instances.c.id == bindparam("claimant"))
    first = select(_c.run_id).where(*_CHOICES[choice], is_listed).order_by(_c.run_id, _c.step, _c.item)
    claim = update_first(dialect, live_steps, first.limit(bindparam("most"))).values(
        waiting_for="result",
        lane=None,
        owner=bindparam("claimant"),
        claims=_c.claims + 1,
        attempts=_c.attempts + 1,
        started_at=func.coalesce(_c.started_at, bindparam("now", type_=_c.started_at.type)),
    )
    return Prepared(claim)


def claim(tx: Tx, owner: str, choice: str, most: int, **parameters: Any) -> None:
    tx.later(_claim(tx.dialect, choice), incidental=True, claimant=owner, most=most, now=tx.now, **parameters)


class Source:
    """Every step whose capabilities this worker provides, oldest run first."""

    def __init__(self, capabilities: Collection[str]) -> None:
        self.capabilities = set(capabilities)

    def lanes_among(self, lanes: Mapping[str, str]) -> list[str]:
        """Of the lanes with work, each with its oldest run, those to claim from."""
        return sorted((lane for lane in lanes if serves(self.capabilities, lane)), key=lanes.__getitem__)

    def has_offers(self) -> bool:
        """Whether it has steps to claim, whatever the lanes say."""
        return False

    def claim_stored(self, tx: Tx, owner: str, lanes: list[str], most: int) -> None:
        for lane, share in _shares(lanes, most):
            claim(tx, owner, "lane", share, in_lane=lane)

    def choose_fresh(self, ready: list[tuple[Run, StepState]]) -> list[tuple[Run, StepState]]:
        """Of the steps that this very turn has made ready, those that it may take."""
        served = {lane for lane in {state.lane for _, state in ready} if lane and serves(self.capabilities, lane)}
        return [each for each in ready if each[1].lane in served]

    def settle(self, begun: list[Attempt], executing: Collection[Attempt]) -> None:
        """The pass has committed."""


class Family(Source):
    """Only the runs in `run_ids`, and their children."""

    def __init__(self, capabilities: Collection[str]) -> None:
        super().__init__(capabilities)
        self.run_ids: set[str] = set()

    def claim_stored(self, tx: Tx, owner: str, lanes: list[str], most: int) -> None:
        for lane, share in _shares(lanes, most):
            claim(tx, owner, "runs", share, in_lane=lane, run_ids=list(self.run_ids))

    def choose_fresh(self, ready: list[tuple[Run, StepState]]) -> list[tuple[Run, StepState]]:
        self.run_ids.update(run.id for run, _ in ready if not self.run_ids.isdisjoint(run.context.lineage))
        return [each for each in super().choose_fresh(ready) if each[0].id in self.run_ids]


def _shares(lanes: list[str], slots: int) -> Iterator[tuple[str, int]]:
    for position, lane in enumerate(lanes[:slots]):
        yield lane, slots // len(lanes) + (position < slots % len(lanes))
