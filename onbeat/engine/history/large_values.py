"""Puts large inputs and outputs into a record's JSON as they are stored, a few at a time. A run may have gigabytes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import select

from onbeat.core.batches import batches_by_weight
from onbeat.core.cut_off import CUT_OFF
from onbeat.engine.runs.outputs import HasOutput, read_compressed
from onbeat.secrets.vault import shown, shown_json
from onbeat.storage.compression import decompress
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import outputs, runs
from onbeat.storage.transaction import Tx

Read = Callable[[Callable[[Tx], Any]], Awaitable[Any]]

_GAP = b"\0"  # JSON never holds it unescaped
_CHARACTERS_PER_PIECE = 1 << 20
_SIZES = Prepared(select(outputs.c.id, outputs.c.size).where(among(outputs.c.id, "ids")))
_INPUTS = Prepared(select(runs.c.id, runs.c.input).where(among(runs.c.id, "ids")))


class _Large:
    def __init__(self, key: str, size: int | None = None) -> None:
        self.id = key
        self.size = size


class LargeInput(_Large):
    """Stands for the input of the run with this id."""


class _LargeOutput(_Large):
    pass


def shown_later(owner: HasOutput | None) -> Any:
    """Its output as people may see it, or for a large one a stand-in that `RecordJson` replaces."""
    if owner is None:
        return None
    return _LargeOutput(owner.output_id) if owner.output_id else shown(owner.output)


def cut_off_large(tx: Tx, records: Sequence[Any], fields: Sequence[str], limit: int | None) -> None:
    """In these fields, a value of more than `limit` characters gives way to a note, and is never read."""
    if limit is None:
        return
    places = [(record, field, RecordJson(record[field])) for record in records for field in fields if record[field]]
    _measure([each for _, _, value in places for each in value.large], tx)
    for record, field, value in places:
        if (size := value.size) > limit:
            record[field] = {CUT_OFF: {field: f"it has {size:,} characters; the API and `-o json` give all of it"}}


class RecordJson:
    def __init__(self, record: Any) -> None:
        self.large: list[_Large] = []
        self._around = msgspec.json.encode(record, enc_hook=self._leave_gap).split(_GAP)

    @property
    def size(self) -> int:
        return sum(map(len, self._around)) + sum(each.size or 0 for each in self.large)

    @property
    def start(self) -> bytes:
        """All of it, if it has no large value."""
        return self._around[0]

    async def pieces(self, read: Read) -> AsyncIterator[bytes]:
        """Each comes from a snapshot of its own, so a slow reader holds none. What is pruned meanwhile is null."""
        if len(self.large) > 1:
            await read(partial(_measure, self.large))
        after, piece = iter(self._around[1:]), bytearray(self.start)
        for batch in batches_by_weight(self.large, lambda each: each.size or 0, _CHARACTERS_PER_PIECE):
            for text in await read(partial(_stored, batch)):
                piece += shown_json(text).encode() if text else b"null"
                piece += next(after)
            yield bytes(piece)
            piece.clear()

    def _leave_gap(self, value: _Large) -> msgspec.Raw:
        self.large.append(value)
        return msgspec.Raw(_GAP)


def _measure(values: Sequence[_Large], tx: Tx) -> None:
    if unknown := [each for each in values if each.size is None]:
        sizes = dict(tx.rows(_SIZES, ids=list({each.id for each in unknown})))
        for each in unknown:
            each.size = sizes.get(each.id, 0)


def _stored(values: Sequence[_Large], tx: Tx) -> list[str | None]:
    found: dict[str | None, str] = {}
    if ids := [each.id for each in values if isinstance(each, LargeInput)]:
        found.update((run_id, text) for run_id, text in tx.rows(_INPUTS, ids=ids))
    if ids := [each.id for each in values if isinstance(each, _LargeOutput)]:
        found.update((output_id, decompress(data)) for output_id, data in read_compressed(ids, tx).items())
    return [found.get(each.id) for each in values]
