"""What an attempt has written, from the moment that it is masked until a pass takes it to be stored."""

import os
import tempfile
from collections import deque
from contextlib import suppress
from typing import IO, NamedTuple

from onbeat.core.text import storable
from onbeat.engine.runs.logs import Written
from onbeat.engine.runs.state import Attempt
from onbeat.secrets.masking import Masker
from onbeat.storage.compression import compress

LONGEST_LOG = 256 << 20  # characters
KEPT_END = 512 << 10  # of a log that is longer
_CHUNK = 32 << 10
_CHUNKS_IN_MEMORY = 32
_TOO_LONG = "\nonbeat: this log is too long to keep whole; its end follows when the step ends\n"


class _Spilled(NamedTuple):
    offset: int
    size: int


class LogBuffer:
    """Its memory is bounded whatever the step does: what the database has not kept up with waits in a file."""

    def __init__(self, attempt: Attempt, masker: Masker) -> None:
        self.attempt = attempt
        self._masker = masker
        self._held_back: dict[int, str] = {}  # by stream, as another may write in the middle of a secret
        self._pieces: list[str] = []  # of the next chunk, which begins at `_start`
        self._start = self._length = 0
        self._chunks: deque[tuple[int, bytes | _Spilled]] = deque()
        self._file: IO[bytes] | None = None
        self._file_size = 0
        self._end: deque[str] = deque()  # the latest of what is past the limit
        self._end_length = self._dropped = 0

    @property
    def is_behind(self) -> bool:
        return bool(self._chunks)

    def write(self, text: str, stream: int = 0) -> None:
        safe, self._held_back[stream] = self._masker.mask_stream(self._held_back.get(stream, "") + text)
        self._append(safe)

    def close(self) -> None:
        for text in self._held_back.values():
            self._append(self._masker.mask(text))
        self._held_back = {}
        if self._dropped:
            self._end_chunk()
            self._start = self._length = self._length + self._dropped
        while self._end:
            self._keep(self._end.popleft())

    def take(self, size: int) -> Written:
        """The oldest chunks, until they have `size` bytes."""
        self._end_chunk()
        taken: list[tuple[int, bytes]] = []
        while size > 0 and self._chunks:
            start, data = self._chunks.popleft()
            if isinstance(data, _Spilled):
                assert self._file
                data = os.pread(self._file.fileno(), data.size, data.offset)
            taken.append((start, data))
            size -= len(data)
        if self._file and not self._chunks:
            self._file.close()
            self._file, self._file_size = None, 0
        return Written(self.attempt, taken)

    def _append(self, text: str) -> None:
        for offset in range(0, len(text), _CHUNK):
            (self._keep if self._length < LONGEST_LOG else self._keep_for_the_end)(text[offset : offset + _CHUNK])

    def _keep(self, piece: str) -> None:
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length - self._start >= _CHUNK:
            self._end_chunk()

    def _keep_for_the_end(self, piece: str) -> None:
        self._end.append(piece)
        self._end_length += len(piece)
        while self._end_length - len(self._end[0]) >= KEPT_END:
            if not self._dropped:
                self._keep(_TOO_LONG)
            self._dropped += (length := len(self._end.popleft()))
            self._end_length -= length

    def _end_chunk(self) -> None:
        if not self._pieces:
            return
        if len(self._chunks) > _CHUNKS_IN_MEMORY:
            self._spill(*self._chunks.pop())
        self._chunks.append((self._start, compress(storable("".join(self._pieces)))))
        self._pieces, self._start = [], self._length

    def _spill(self, start: int, data: bytes | _Spilled) -> None:
        """The newest chunk is never spilled, so one that a full disk loses leaves a gap that readers mark."""
        assert isinstance(data, bytes)
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, self._file_size) == len(data):
                self._chunks.append((start, _Spilled(self._file_size, len(data))))
                self._file_size += len(data)
