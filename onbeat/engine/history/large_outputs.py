"""Puts large outputs into a record's JSON as they are stored, one at a time. A run may have hundreds of megabytes."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec

from onbeat.engine.runs.outputs import HasOutput, read_compressed
from onbeat.secrets.vault import shown, shown_json
from onbeat.storage.compression import decompress
from onbeat.storage.transaction import Tx

_GAP = b"\0"  # JSON never holds it unescaped
_BYTES_PER_PIECE = 1 << 18


class _LargeOutput:
    def __init__(self, output_id: str) -> None:
        self.id = output_id


def shown_later(owner: HasOutput | None) -> Any:
    """Its output as people may see it, or for a large one a stand-in that `RecordJson` replaces."""
    if owner is None:
        return None
    return _LargeOutput(owner.output_id) if owner.output_id else shown(owner.output)


class RecordJson:
    def __init__(self, record: Any) -> None:
        self.output_ids: list[str] = []
        self._compressed: dict[str | None, bytes] = {}
        self._around = msgspec.json.encode(record, enc_hook=self._leave_gap).split(_GAP)

    def read_outputs(self, tx: Tx) -> Self:
        if self.output_ids:
            self._compressed = read_compressed(tx, list(set(self.output_ids)))
        return self

    def pieces(self) -> Iterator[bytes]:
        piece = bytearray(self._around[0])
        for output_id, after in zip(self.output_ids, self._around[1:], strict=True):
            if len(piece) > _BYTES_PER_PIECE:
                yield bytes(piece)
                piece.clear()
            data = self._compressed.get(output_id)
            piece += shown_json(decompress(data)).encode() if data else b"null"
            piece += after
        yield bytes(piece)

    def _leave_gap(self, output: _LargeOutput) -> msgspec.Raw:
        self.output_ids.append(output.id)
        return msgspec.Raw(_GAP)
