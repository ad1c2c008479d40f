"""This worker's copies of the artifacts that steps have asked for. They go when their run ends."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import select

from onbeat.engine.runs.artifact_store import ArtifactStore
from onbeat.engine.runs.artifacts import Artifact
from onbeat.storage.database import Database
from onbeat.storage.sql import among
from onbeat.storage.tables import runs

_LIVE = select(runs.c.id).where(among(runs.c.id, "ids"), runs.c.finished_at.is_(None))


class ArtifactCopies:
    def __init__(self, store: ArtifactStore, root: Path) -> None:
        self.holders: dict[str, dict[str, tuple[int, int]]] = {}  # by run and path, each copy's size and time
        self._store = store
        self._root = root
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def folder(self, run_id: str) -> str:
        return f"{self._root}/{run_id}"

    def path_of(self, run_id: str, artifact: Artifact) -> str:
        return f"{self.folder(run_id)}/{artifact.id}/{artifact.name}"

    def mentioned(self, run_id: str, text: str, found: list[Artifact]) -> list[Artifact]:
        ids = set(re.findall(f"/{run_id}/([0-9a-f]+)/", text))
        return [artifact for artifact in found if artifact.id in ids]

    async def fetch(self, run_id: str, artifact: Artifact) -> None:
        """Once for all of the run's steps here, unless one of them has changed or removed it."""
        path, copies = self.path_of(run_id, artifact), self.holders.setdefault(run_id, {})
        async with self._locks.setdefault(path, asyncio.Lock()):
            with suppress(OSError):
                if _stamp(path) == copies.get(path):
                    return
            await self._store.copy(artifact, Path(path))
            copies[path] = _stamp(path)

    def release(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            if self.holders.pop(run_id, None) is not None:
                asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, self.folder(run_id), True)

    async def sweep(self, database: Database) -> None:
        """Remove those of runs that ended in another process."""
        if self._root.exists() and (found := os.listdir(self._root)):
            for run_id in set(found).difference(await database.read(lambda tx: tx.scalars(_LIVE, ids=found))):
                self.holders.pop(run_id, None)
                await asyncio.to_thread(shutil.rmtree, self.folder(run_id), True)


def _stamp(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_size, found.st_mtime_ns
