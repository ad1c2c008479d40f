"""Outputs of steps and runs. A small one is in its owner's row, and a large one is stored once, compressed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from sqlalchemy import func, select

from onbeat.core.allowance import TooSlow, check_allowance, is_on_trial
from onbeat.core.batches import batches
from onbeat.engine.runs.slow_work import Results, SlowWork
from onbeat.storage.changes import Changes
from onbeat.storage.compression import compress, decompress
from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Prepared
from onbeat.storage.tables import outputs
from onbeat.storage.transaction import Part, Tx

_SMALL = 400  # characters
_FEW = 4  # so many are read without asking for their size first
_PER_SNAPSHOT = 16
_INSERT = Insert(outputs)
_BY_ID = Prepared(select(outputs.c.id, outputs.c.compressed).where(among(outputs.c.id, "ids")))
_SIZE = Prepared(select(func.sum(func.length(outputs.c.compressed))).where(among(outputs.c.id, "ids")))
_CHARACTERS = Prepared(select(func.sum(outputs.c.size)).where(among(outputs.c.id, "ids")))

Decode = Callable[[Iterator[str | None]], Any]


class HasOutput(Protocol):
    output: str | None
    output_id: str | None


class _Row(NamedTuple):
    id: str
    run_id: str
    size: int
    compressed: bytes


class Outputs(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._texts: dict[str, str] = {}  # those that this transaction has stored
        self._new = Changes[_Row]()
        tx.track([outputs], [self._new], lambda: tx.save(_INSERT, self._new.take()))
        tx.after_commit.append(self._texts.clear)  # an ended transaction lingers until cycles are collected

    def set(self, owner: HasOutput, run_id: str, stored: str) -> None:
        if len(stored) <= _SMALL:
            owner.output = stored
            return
        owner.output, owner.output_id = None, (output_id := f"{self.tx.serial():016x}")
        self._texts[output_id] = stored
        self._new.add(_Row(output_id, run_id, len(stored), compress(stored)))

    def read(self, owners: Sequence[HasOutput]) -> list[str | None]:
        """In the form that is stored, which may be sealed."""
        return list(self._each(owners))

    def surely_exceed(self, owners: Sequence[HasOutput], characters: int) -> bool:
        """Without reading them."""
        ids = [each.output_id for each in owners if each.output_id]
        return len(ids) > _FEW and int(self.tx.scalar(_CHARACTERS, ids=ids) or 0) > characters

    def decode(self, job: str, owners: Sequence[HasOutput], decode: Decode) -> Any:
        """`decode` of their stored forms, or an `Unread` if the transaction has no time for that."""
        try:
            return Results.of(self.tx).allowance.attempt(job, lambda: decode(self._each(owners)))
        except TooSlow:
            return Unread(self.tx.service(SlowWork), [(each.output, each.output_id) for each in owners], decode)

    def _each(self, owners: Sequence[HasOutput]) -> Iterator[str | None]:
        texts = self._texts
        missing = [each.output_id for each in owners if each.output_id and each.output_id not in texts]
        if len(missing) > _FEW and is_on_trial():
            check_allowance(int(self.tx.scalar(_SIZE, ids=missing) or 0) // _FEW)
        found = read_compressed(missing, self.tx) if missing else {}
        return _texts([texts.get(each.output_id or "") or found.get(each.output_id, each.output) for each in owners])


class Unread:
    """Stands for outputs among the arguments of slow work. They are read as the work is handed over, on a snapshot,
    and only the process that does it decodes them.
    """

    def __init__(self, slow: SlowWork, places: list[tuple[str | None, str | None]], decode: Decode) -> None:
        self._slow = slow
        self._places = places
        self._decode = decode

    def __reduce__(self) -> tuple[Any, ...]:
        ids, found = [output_id for _, output_id in self._places if output_id], {}
        for some in batches(ids, _PER_SNAPSHOT):
            found.update(self._slow.read(partial(read_compressed, some)))
        return _decoded, (self._decode, [found.get(output_id, output) for output, output_id in self._places])


def read_compressed(ids: list[str], tx: Tx) -> dict[str | None, bytes]:
    return {output_id: data for output_id, data in tx.rows(_BY_ID, ids=ids)}  # noqa: C416


def _texts(stored: Sequence[bytes | str | None]) -> Iterator[str | None]:
    for each in stored:
        check_allowance()
        yield each if each is None or isinstance(each, str) else decompress(each)


def _decoded(decode: Decode, stored: Sequence[bytes | str | None]) -> Any:
    return decode(_texts(stored))


def output_of(tx: Tx, owner: HasOutput) -> str | None:
    return Outputs.of(tx).read([owner])[0] if owner.output_id else owner.output
