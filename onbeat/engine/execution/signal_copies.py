"""This machine's copies of the files that signals were applied with. Each warm process copies them again."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from onbeat.core.clock import DAY, SECOND
from onbeat.engine.execution.applied_files import copy_files, has_copy
from onbeat.engine.runs.signals import Signal
from onbeat.storage.database import Database
from onbeat.workflows.graph import Files

_KEPT_UNUSED_SECONDS = 7 * DAY / SECOND  # a job of an earlier apply may still be running


class SignalCopy(Struct, frozen=True):
    database: Database
    archive: str
    folder: str
    path: str  # of the signal's own file

    def is_there(self) -> bool:
        return has_copy(self.folder, self.archive)

    async def fetch(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        await copy_files(self.database, Files(self.archive, ""), self.folder)


class SignalCopies:
    def __init__(self, database: Database, root: Path) -> None:
        self._database = database
        self._root = root

    def of(self, signal: Signal) -> SignalCopy:
        """The folder keeps its name, which may be that of a package."""
        sent = signal.sent
        assert sent
        name = os.path.basename(signal.source.removesuffix(f"/{sent['path']}"))
        folder = f"{self._root}/{sent['archive']}/{name}"
        return SignalCopy(self._database, sent["archive"], folder, f"{folder}/{sent['path']}")

    def sweep(self, signals: Iterable[Signal]) -> None:
        in_use = {signal.sent["archive"] for signal in signals if signal.sent}
        for copy in self._root.glob("*"):
            with suppress(FileNotFoundError):  # workers may share a home
                if copy.name in in_use:
                    os.utime(copy)
                elif copy.stat().st_mtime < time.time() - _KEPT_UNUSED_SECONDS:
                    shutil.rmtree(copy, ignore_errors=True)
