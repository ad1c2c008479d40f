"""An apply or an import is planned on a snapshot, away from the loop, and is then written in short turns.

Every refusal comes from the planning. The first turn checks that the plan still applies, or else it is made again.
From then until its last turn other plans wait, so nothing can refuse what remains.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from onbeat.core.errors import Unavailable
from onbeat.schedules.commands import LAST_INPUT_EDIT
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.database import Storage
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.transaction import Tx

T = TypeVar("T")

ROWS_PER_TURN = 200
ABANDONED_SECONDS = 5.0  # a plan that writes nothing for this long has lost its process
_CHARACTERS_PER_ROW = 4_000
_LAST_TURN = "last_planned_turn"
_POLL_SECONDS = 0.05
_REPLANS_FOR_SCHEDULES = 3  # then a steady stream of new schedules no longer holds an apply back


class Plan(Struct, Generic[T]):
    result: T
    turns: list[Callable[[Tx], None]]
    checked_targets: Collection[str] = ()  # the inputs of all their schedules were found acceptable


class _Turn(NamedTuple):
    serial: int
    has_sequel: bool


class _Basis(NamedTuple):
    """Read before the snapshot that a plan is made from."""

    last_turn: _Turn
    last_input_edit: int | None
    newest_schedule: int


async def carry_out(
    storage: Storage, make_plan: Callable[[], Awaitable[Plan[T]]], actor: str, *, dry_run: bool = False
) -> T:
    replans = count()
    while True:
        basis = await _between_plans(storage)
        plan = await make_plan()
        if dry_run or not plan.turns:
            return plan.result
        targets = plan.checked_targets if next(replans) < _REPLANS_FOR_SCHEDULES else ()
        # A caller that hangs up must not leave it half written.
        if await asyncio.shield(_write(storage, plan, basis, targets, actor)):
            return plan.result


def rows_for(*texts: str | bytes) -> int:
    """What a row that holds these counts as."""
    return 1 + sum(map(len, texts)) // _CHARACTERS_PER_ROW


def in_turns(groups: Iterable[list[T]], rows_of: Callable[[T], int]) -> Iterator[list[T]]:
    """A group is divided only if it is too large for any turn."""
    turn: list[T] = []
    room = ROWS_PER_TURN
    for group in groups:
        sizes = list(map(rows_of, group))
        for position, (member, size) in enumerate(zip(group, sizes, strict=True)):
            if turn and (size if position else sum(sizes)) > room:
                yield turn
                turn, room = [], ROWS_PER_TURN
            turn.append(member)
            room -= size
    if turn:
        yield turn


def _last_turn(tx: Tx) -> _Turn:
    return _Turn(*get_setting(tx, _LAST_TURN) or (0, False))


def _basis(tx: Tx) -> _Basis:
    newest = Schedules.of(tx).page(Filter(), None, 1)
    return _Basis(_last_turn(tx), get_setting(tx, LAST_INPUT_EDIT), newest[0].serial if newest else 0)


async def _between_plans(storage: Storage) -> _Basis:
    seen, seen_at = None, 0.0
    while (basis := await storage.read(_basis)).last_turn.has_sequel:
        if basis.last_turn != seen:
            seen, seen_at = basis.last_turn, time.monotonic()
        elif time.monotonic() - seen_at > ABANDONED_SECONDS:
            break
        await asyncio.sleep(_POLL_SECONDS)
    return basis


def _has_unchecked_input(tx: Tx, basis: _Basis, targets: Collection[str]) -> bool:
    newest = Schedules.of(tx).page(Filter(), None, ROWS_PER_TURN)
    added = [schedule for schedule in newest if schedule.serial > basis.newest_schedule]
    return (
        get_setting(tx, LAST_INPUT_EDIT) != basis.last_input_edit
        or len(added) == ROWS_PER_TURN
        or any(schedule.target in targets for schedule in added)
    )


async def _write(storage: Storage, plan: Plan[Any], basis: _Basis, targets: Collection[str], actor: str) -> bool:
    """False if the plan no longer applies, and then nothing was written."""

    def take_turn(position: int, before: _Turn, tx: Tx) -> _Turn | None:
        if _last_turn(tx) != before or (position == 0 and targets and _has_unchecked_input(tx, basis, targets)):
            return None
        plan.turns[position](tx)
        turn = _Turn(tx.serial(), position + 1 < len(plan.turns))
        set_setting(tx, _LAST_TURN, list(turn))
        return turn

    last = basis.last_turn
    for position in range(len(plan.turns)):
        try:
            turn = await storage.write(partial(take_turn, position, last), actor)
        except Unavailable as error:
            raise _partly_written(error.message) if position else error from None
        if turn is None:
            if position:
                raise _partly_written("it stalled, and another apply or import went ahead")
            return False
        last = turn
    return True


def _partly_written(cause: str) -> Unavailable:
    return Unavailable(f"only a part was stored: {cause}\nRun the same command again to store the rest.")
