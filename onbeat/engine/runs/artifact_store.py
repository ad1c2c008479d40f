"""The content of artifacts, in the home or in the shared store.

A file is stored in numbered parts under INSTALLATION/RUN/ATTEMPT/. So whatever a killed upload leaves is under its run,
and goes with it. Transfers take turns on a few threads, one part at a time, which bounds their memory.
"""

import asyncio
import hashlib
import logging
import os
import socket
import stat
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from sqlalchemy import select

from onbeat.core.batches import batches
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, OnbeatError, TooLarge, Unavailable
from onbeat.core.ids import random_id, run_id_floor
from onbeat.core.limits import MAX_FILE_BYTES
from onbeat.engine.runs.artifacts import Artifact
from onbeat.engine.runs.state import Attempt
from onbeat.storage.database import Database
from onbeat.storage.file_stores import FileStore, Folder, open_file_store
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")

HOME_FOLDER = "artifacts"
PART_BYTES = 8 << 20
_THREADS = 4
_RUNS_PER_QUERY = 500
_INSTALLATION = "artifacts_folder"  # so that installations can share a store, and none prunes another's
_EXISTING = Prepared(select(runs.c.id).where(among(runs.c.id, "ids")))
_SHARE_THEM = "set ONBEAT_ARTIFACTS to the same shared folder or s3:// address on every server and worker"


class ArtifactStore:
    def __init__(self, database: Database, home: Path, address: str | None) -> None:
        self._database = database
        self._address = address
        self._home_folder = home / HOME_FOLDER
        self._home = f"{socket.gethostname()}:{home}"
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="onbeat-artifacts")
        self._installation: str | None = None

    async def save(self, attempt: Attempt, position: int, name: str, path: str) -> Artifact:
        location = f"{await self._folder_of(attempt, attempt.claim)}/{position}"
        checksum, size = hashlib.sha256(), 0
        executable = bool((await self._on_thread(partial(os.stat, path))).st_mode & stat.S_IXUSR)
        async for length in self._in_turns(self._upload(path, location, checksum.update)):
            size += length
        home = None if self._address else self._home
        return Artifact(
            attempt.step, attempt.item, position, name, size, checksum.hexdigest(), location, home, executable
        )

    async def remove_earlier(self, attempt: Attempt) -> None:
        """What the attempt before it saved, or began to. If that fails, it goes with the run."""
        if attempt.claim > 1:
            folder = await self._folder_of(attempt, attempt.claim - 1)
            with suppress(OSError):
                await self._on_thread(lambda: self._store(in_home=not self._address).remove(folder))

    def read(self, artifact: Artifact) -> AsyncIterator[bytes]:
        """It fails before the last part if the content is not what was saved."""
        return self._in_turns(self._download(artifact))

    async def copy(self, artifact: Artifact, path: Path) -> None:
        async for _ in self._in_turns(self._copy(artifact, path)):
            pass

    async def prune(self, cutoff: int, *, only_home: bool = False) -> None:
        """Remove the files of runs that are gone. Younger ones may be those of a copy of this database."""
        for in_home in (True, False) if self._address and not only_home else (True,):
            if (in_home and not self._home_folder.exists()) or not await self._find_installation():
                continue
            try:
                await self._prune(in_home, run_id_floor(max(0, cutoff)))
            except OSError as error:
                log.warning("artifacts in %s are not pruned for now: %s", self._place(in_home), _cause(error))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _prune(self, in_home: bool, before: str) -> None:
        store, root = await self._on_thread(partial(self._store, in_home)), self._installation or ""
        names = await self._on_thread(partial(store.folders_in, root))
        old = [name for name in names if name.startswith("run-") and name < before]
        for ids in batches(old, _RUNS_PER_QUERY):
            for run_id in set(ids).difference(await self._database.read(partial(_existing, ids))):
                await self._on_thread(partial(store.remove, f"{root}/{run_id}"))

    def _upload(self, path: str, location: str, digest_part: Callable[[bytes], None]) -> Generator[int, None, None]:
        in_home, total = not self._address, 0
        with open(path, "rb") as file:
            try:
                for number in count():
                    if max(total, os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                        raise TooLarge(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
                    if not (data := file.read(PART_BYTES)):
                        return
                    with self._reaching(in_home, "write to"):
                        if in_home:
                            self._home_folder.mkdir(0o700, exist_ok=True)
                        self._store(in_home).put(f"{location}/{number}.part", data)
                    digest_part(data)
                    length, total = len(data), total + len(data)
                    del data
                    yield length
            except BaseException:
                with suppress(OSError):  # a full disk gets its room back
                    self._store(in_home).remove(location)
                raise

    def _download(self, artifact: Artifact) -> Generator[bytes, None, None]:
        in_home, checksum, left = artifact.home is not None, hashlib.sha256(), artifact.size
        where = f"the home {artifact.home}" if in_home else "the store that its worker had in ONBEAT_ARTIFACTS"
        missing = Conflict(
            f"the artifact {artifact.name!r} is out of reach of {self._home}, or has been deleted: "
            f"it was saved in {where}; {_SHARE_THEM}",
            code="out_of_reach",
        )
        if left and not (in_home or self._address):
            raise missing

        def part(number: int) -> bytes:
            nonlocal left
            with self._reaching(in_home, "read from"):
                try:
                    data = self._store(in_home).get(f"{artifact.location}/{number}.part")
                except FileNotFoundError:
                    raise missing from None
            checksum.update(data)
            left -= len(data)
            if not data or (left <= 0 and checksum.hexdigest() != artifact.sha256):
                raise Conflict(f"the artifact {artifact.name!r} is damaged in {self._place(in_home)}", code="damaged")
            return data

        for number in count():
            if not left:
                return
            yield part(number)

    def _copy(self, artifact: Artifact, path: Path) -> Generator[int, None, None]:
        """The copy takes its name only when it is whole. It is read-only, because steps share it."""
        draft = path.parent.with_name(random_id("draft"))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(draft, "xb") as file:
                yield from map(file.write, self._download(artifact))
            draft.chmod(0o500 if artifact.executable else 0o400)
            draft.rename(path)
        except OSError as error:
            raise OnbeatError(f"cannot copy the artifact {artifact.name!r} to this worker: {_cause(error)}") from None
        finally:
            draft.unlink(missing_ok=True)

    async def _in_turns(self, transfer: Generator[T, None, None]) -> AsyncIterator[T]:
        while True:
            turn = self._threads.submit(next, transfer, None)
            try:
                if (done := await asyncio.wrap_future(turn)) is None:
                    return
            except asyncio.CancelledError:
                turn.add_done_callback(lambda _: self._threads.submit(transfer.close))
                raise
            yield done

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(work))

    @cached_property
    def _shared(self) -> FileStore:
        assert self._address
        return open_file_store(self._address)

    def _store(self, in_home: bool) -> FileStore:
        return Folder(self._home_folder) if in_home else self._shared

    def _place(self, in_home: bool) -> str:
        return f"{self._home_folder} (ONBEAT_ARTIFACTS can name another place)" if in_home else "ONBEAT_ARTIFACTS"

    @contextmanager
    def _reaching(self, in_home: bool, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"cannot {verb} {self._place(in_home)}: {_cause(error)}") from None

    async def _folder_of(self, attempt: Attempt, claim: int) -> str:
        if not await self._find_installation():
            self._installation = await self._database.write(_name_installation)
        return f"{self._installation}/{attempt.run_id}/{digest([attempt.step, attempt.item], size=8)}-{claim}"

    async def _find_installation(self) -> str | None:
        if not self._installation:
            self._installation = await self._database.read(lambda tx: get_setting(tx, _INSTALLATION))
        return self._installation


def _name_installation(tx: Tx) -> str:
    if not (name := get_setting(tx, _INSTALLATION)):
        set_setting(tx, _INSTALLATION, name := random_id("onbeat"))
    return str(name)


def _existing(run_ids: list[str], tx: Tx) -> list[str]:
    return tx.scalars(_EXISTING, ids=run_ids)


def _cause(error: OSError) -> str:
    return error.strerror or str(error)
