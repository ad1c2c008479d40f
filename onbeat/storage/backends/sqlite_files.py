"""Notices that a SQLite database's files are no longer the ones that were opened. SQLite itself would write on."""

import os
from contextlib import suppress

from onbeat.core.errors import DataLost


class OpenFiles:
    def __init__(self, path: str) -> None:
        self._opened: dict[str, os.stat_result] = {}
        real = os.path.realpath(path)
        for each in (os.path.abspath(path), f"{real}-wal", f"{real}-shm"):
            with suppress(FileNotFoundError):
                self._opened[each] = os.stat(each)

    def check(self) -> None:
        for path, opened in self._opened.items():
            try:
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                raise _lost(path, "deleted or moved") from None
            if not os.path.samestat(found, opened):
                raise _lost(path, "replaced")


def _lost(path: str, how: str) -> DataLost:
    return DataLost(
        f"the database's file {path} was {how} while in use, so onbeat accepts no work. "
        "Move it back, or stop onbeat and restore a backup"
    )
