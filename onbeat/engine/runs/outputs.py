"""Outputs of steps and runs. A small one is in its owner's row, and a large one is stored once, compressed."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import select

from onbeat.storage.changes import Changes
from onbeat.storage.compression import compress, decompress
from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Prepared
from onbeat.storage.tables import outputs
from onbeat.storage.transaction import Part, Tx

_SMALL = 400  # characters
_INSERT = Insert(outputs)
_BY_ID = Prepared(select(outputs.c.id, outputs.c.compressed).where(among(outputs.c.id, "ids")))


class HasOutput(Protocol):
    output: str | None
    output_id: str | None


class _Row(NamedTuple):
    id: str
    run_id: str
    compressed: bytes


class Outputs(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._texts: dict[str, str] = {}  # those that this transaction has stored
        self._new = Changes[_Row]()
        tx.track([outputs], [self._new], lambda: tx.save(_INSERT, self._new.take()))

    def set(self, owner: HasOutput, run_id: str, stored: str) -> None:
        if len(stored) <= _SMALL:
            owner.output = stored
            return
        owner.output, owner.output_id = None, (output_id := f"{self.tx.serial():016x}")
        self._texts[output_id] = stored
        self._new.add(_Row(output_id, run_id, compress(stored)))

    def read(self, owners: Sequence[HasOutput]) -> list[str | None]:
        """In the form that is stored, which may be sealed."""
        texts = self._texts
        if missing := [each.output_id for each in owners if each.output_id and each.output_id not in texts]:
            found = {output_id: decompress(data) for output_id, data in self.tx.rows(_BY_ID, ids=missing)}
            return [texts.get(each.output_id or "") or found.get(each.output_id, each.output) for each in owners]
        return [texts[each.output_id] if each.output_id else each.output for each in owners]


def output_of(tx: Tx, owner: HasOutput) -> str | None:
    return Outputs.of(tx).read([owner])[0] if owner.output_id else owner.output
