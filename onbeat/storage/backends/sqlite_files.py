"""Notices that a SQLite database's files are no longer the ones that were opened. SQLite itself would write on."""

import os
import struct
import threading
import zlib
from contextlib import suppress
from typing import NamedTuple

from onbeat.core.errors import DataLost

_CHECKPOINTS = struct.Struct("=32x8s56xI28xI")  # in the header of the -shm file: sqlite.org/walformat.html
_TELLING_BYTES = 256 << 10  # the schema and the tables' roots, among them the count of commits
# By inode, each with its database's -shm file. Closing a descriptor drops all of the process's locks on its file.
_descriptors: dict[tuple[int, int], tuple[int, str]] = {}
_descriptors_lock = threading.Lock()


class OpenFiles:
    def __init__(self, path: str) -> None:
        self._opened: dict[str, os.stat_result] = {}
        real = os.path.realpath(path)
        for each in (os.path.abspath(path), f"{real}-wal", f"{real}-shm"):
            with suppress(FileNotFoundError):
                self._opened[each] = os.stat(each)
        self._contents = _Contents(real)

    def needs_checkpoint(self) -> bool:
        """After a crash or a failed checkpoint, a copy over the file cannot be told until one has ended."""
        checkpoints = self._contents.checkpoints()
        return checkpoints.copied != checkpoints.attempted

    def check(self) -> None:
        for path, opened in self._opened.items():
            try:
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                raise _lost(path, "deleted or moved") from None
            if not os.path.samestat(found, opened):
                raise _lost(path, "replaced")
        self._contents.check()


class _Checkpoints(NamedTuple):
    salt: bytes  # it changes when the log starts again
    copied: int  # frames of the log that are in the database's file
    attempted: int  # and those that may be


class _Contents:
    """SQLite writes to a database's file only in a checkpoint, so any other change is a copy over it."""

    def __init__(self, path: str) -> None:
        self._path, shared = path, f"{path}-shm"
        self._file, self._shared = _descriptor(path, shared), _descriptor(shared, shared)
        self._lock = threading.Lock()
        self._seen: tuple[_Checkpoints | None, int] = None, 0
        self._content: tuple[int, int] | None = None
        self._is_overwritten = False
        self.check()

    def check(self) -> None:
        with self._lock:
            before, found = self.checkpoints(), os.fstat(self._file)
            if (before, found.st_mtime_ns) != self._seen:
                content = found.st_size, zlib.crc32(os.pread(self._file, _TELLING_BYTES, 0))
                if content != self._content and before.copied == before.attempted:
                    self._is_overwritten |= self._seen[0] == self.checkpoints()
                self._seen, self._content = (before, found.st_mtime_ns), content
        if self._is_overwritten:
            raise DataLost(
                f"the database's file {self._path} was overwritten while in use, so onbeat accepts no work. "
                "Stop onbeat, and restore a backup into an empty home"
            )

    def checkpoints(self) -> _Checkpoints:
        header = os.pread(self._shared, _CHECKPOINTS.size, 0)
        return _Checkpoints(*_CHECKPOINTS.unpack(header.ljust(_CHECKPOINTS.size, b"\0")))


def _descriptor(path: str, shared: str) -> int:
    """It stays open until the last connection has deleted `shared`, and so holds no lock."""
    with _descriptors_lock:
        for inode, (descriptor, in_use) in list(_descriptors.items()):
            if not os.path.exists(in_use):
                del _descriptors[inode]
                os.close(descriptor)
        found = os.stat(path)
        if (inode := (found.st_dev, found.st_ino)) not in _descriptors:
            _descriptors[inode] = os.open(path, os.O_RDONLY), shared
        return _descriptors[inode][0]


def _lost(path: str, how: str) -> DataLost:
    return DataLost(
        f"the database's file {path} was {how} while in use, so onbeat accepts no work. "
        "Move it back, or stop onbeat and restore a backup"
    )
