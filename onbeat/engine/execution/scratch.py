"""The folders that a run's steps on this machine share.

They last as long as the run. Those of a body's latest failure last longer, because a retry skips the steps that
filled them.
"""

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from onbeat.core.clock import DAY
from onbeat.core.values import to_json
from onbeat.engine.runs.state import Run
from onbeat.secrets.vault import Vault
from onbeat.storage.database import Database
from onbeat.storage.sql import among
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx

_KEPT_FOR_RETRY_MS = 7 * DAY
_OWNERS = (
    select(runs.c.id, runs.c.graph_id, runs.c.status, runs.c.finished_at)
    .where(among(runs.c.id, "ids"))
    .order_by(runs.c.finished_at)
)
_FILES = ("input.json", "event.json")
_WORKSPACE = ".work"
_SUFFIXES = ("", _WORKSPACE)


def run_files(run: Run, vault: Vault) -> dict[str, str]:
    stored = run.input, run.context.variables.get("event")
    return {name: to_json(vault.reveal(value)) for name, value in zip(_FILES, stored, strict=True)}


class Scratch:
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self._root = str(root)
        self._remover = ThreadPoolExecutor(1, thread_name_prefix="onbeat-scratch")
        self._made: set[str] = set()
        self._latest_failures: dict[str, str] = {}  # by graph

    def run_dir(self, run: Run, vault: Vault) -> str:
        path = f"{self._root}/{run.id}"
        if self._make(run, ""):
            for name, text in run_files(run, vault).items():
                with open(f"{path}/{name}", "wb", buffering=0) as file:
                    file.write(text.encode())
        return path

    def workspace(self, run: Run) -> str:
        """The working folder of a body that has none of its own."""
        self._make(run, _WORKSPACE)
        return f"{self._root}/{run.id}{_WORKSPACE}"

    def _make(self, run: Run, suffix: str) -> bool:
        name = run.id + suffix
        if name in self._made:
            return False
        for part in _SUFFIXES if run.context.retry_of else ():
            with suppress(OSError):  # it is on another machine, or has been taken over already
                os.rename(f"{self._root}/{run.context.retry_of}{part}", f"{self._root}/{run.id}{part}")
        with suppress(FileExistsError):
            os.mkdir(f"{self._root}/{name}")
        self._made.add(name)
        return True

    def release(self, ended: Iterable[Run]) -> None:
        doomed = []
        for run in ended if self._made else ():
            names = [run.id + suffix for suffix in _SUFFIXES if run.id + suffix in self._made]
            self._made.difference_update(names)
            if names and run.status != "succeeded" and (len(run.graph.steps) > 1 or run.fanouts):
                earlier = self._latest_failures.get(run.graph_id)
                self._latest_failures[run.graph_id] = run.id
                names = [earlier + suffix for suffix in _SUFFIXES] if earlier else []
            doomed += names
        self._remove(doomed)

    async def sweep(self, database: Database) -> None:
        """Remove what runs that ended in another process, or long ago, have left."""
        owners = {name: name.removesuffix(_WORKSPACE) for name in os.listdir(self._root)}

        def wanted(tx: Tx) -> tuple[set[str], dict[str, str]]:
            rows = tx.rows(_OWNERS, ids=list(owners.values()))
            recent = [row for row in rows if row.finished_at and row.finished_at > tx.now - _KEPT_FOR_RETRY_MS]
            live = {row.id for row in rows if row.finished_at is None}
            return live, {row.graph_id: row.id for row in recent if row.status != "succeeded"}

        if owners:
            kept, self._latest_failures = await database.read(wanted)
            kept.update(self._latest_failures.values())
            doomed = [name for name, run_id in owners.items() if run_id not in kept]
            self._made.difference_update(doomed)
            self._remove(doomed)

    def _remove(self, names: list[str]) -> None:
        def remove() -> None:
            for name in names:
                _remove_folder(f"{self._root}/{name}")

        if names:
            self._remover.submit(remove)


def _remove_folder(path: str) -> None:
    """Most runs add nothing to their folder, and removing that by name takes a quarter of the system calls."""
    try:
        for name in _FILES:
            os.unlink(f"{path}/{name}")
        with suppress(FileNotFoundError):
            os.rmdir(f"{path}/work")
        os.rmdir(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)
