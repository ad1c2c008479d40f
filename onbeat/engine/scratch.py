"""The folders that a run's steps on this machine share. They last as long as the run."""

import asyncio
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
from sqlalchemy import select

from onbeat.engine.secrets import Vault
from onbeat.engine.state import Run
from onbeat.storage.database import Database
from onbeat.storage.sql import among
from onbeat.storage.tables import runs

_LIVE = select(runs.c.id).where(among(runs.c.id, "ids"), runs.c.finished_at.is_(None))
_WORKSPACE = ".work"


class Scratch:
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self._root = str(root)
        self._made: set[str] = set()

    def run_dir(self, run: Run, vault: Vault) -> str:
        path = f"{self._root}/{run.id}"
        if self._make(run.id):
            for name, stored in (("input", run.input), ("event", run.context.variables.get("event"))):
                with open(f"{path}/{name}.json", "wb", buffering=0) as file:
                    file.write(msgspec.json.encode(vault.reveal(stored)))
        return path

    def workspace(self, run_id: str) -> str:
        """The working folder of a body that has none of its own."""
        self._make(run_id + _WORKSPACE)
        return f"{self._root}/{run_id}{_WORKSPACE}"

    def _make(self, name: str) -> bool:
        if name in self._made:
            return False
        os.makedirs(f"{self._root}/{name}", exist_ok=True)
        self._made.add(name)
        return True

    def release(self, run_ids: Iterable[str]) -> None:
        if self._made:
            self._remove([name for run_id in run_ids for name in (run_id, run_id + _WORKSPACE) if name in self._made])

    async def sweep(self, database: Database) -> None:
        """Remove the folders of runs that ended in another process, or while this one was down."""
        owners = {name: name.removesuffix(_WORKSPACE) for name in os.listdir(self._root)}
        if owners:
            live = set(await database.read(lambda tx: tx.scalars(_LIVE, ids=list(owners.values()))))
            self._remove([name for name, run_id in owners.items() if run_id not in live])

    def _remove(self, names: list[str]) -> None:
        def remove() -> None:
            for name in names:
                shutil.rmtree(f"{self._root}/{name}", ignore_errors=True)

        if names:
            self._made.difference_update(names)
            asyncio.get_running_loop().run_in_executor(None, remove)
