"""Gives a run its own copy of the files that were applied with its body."""

import asyncio
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from onbeat.core.aside import aside
from onbeat.storage.database import Database
from onbeat.workflows.graph import Files
from onbeat.workflows.sent_files import Archive, load_archive, unpack

_MARK = ".onbeat-files"  # names the archive, once all of it is there
_copying: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def copy_files(database: Database, files: Files, workspace: str) -> None:
    """Once for all of the run's steps here. A retry on a later version gets its files over the earlier ones."""
    async with _copying.setdefault(workspace, asyncio.Lock()):
        if not has_copy(workspace, files.archive):
            archive = await database.read(lambda tx: load_archive(tx, files.archive))
            await aside(_unpack_once, archive, files, Path(workspace, _MARK))


def has_copy(folder: str, archive_id: str) -> bool:
    with suppress(FileNotFoundError), open(f"{folder}/{_MARK}") as mark:
        return mark.read() == archive_id
    return False


def _unpack_once(archive: Archive, files: Files, mark: Path) -> None:
    """Workers that share a home share the folder too."""
    with open(mark, "a+") as marked:
        fcntl.flock(marked, fcntl.LOCK_EX)
        marked.seek(0)
        if marked.read() != archive.id:
            marked.truncate(0)
            paths = unpack(archive, str(mark.parent))
            os.makedirs(mark.parent / files.folder, exist_ok=True)
            marked.write(archive.id)
            marked.flush()
            # One time for all, and a past one, so that even a write within the clock's present tick shows.
            at = time.time() - 2
            for path in (*paths, str(mark)):
                os.utime(path, (at, at))


def is_as_copied(workspace: str) -> bool:
    """Whether no step has added, changed or moved a file there."""
    try:
        mark = os.stat(f"{workspace}/{_MARK}")
        found = map(os.lstat, _files_in(workspace))
        return all(each.st_mtime_ns == mark.st_mtime_ns and each.st_ctime_ns <= mark.st_ctime_ns for each in found)
    except OSError:
        return False


def _files_in(workspace: str) -> Iterator[str]:
    for folder, _, names in os.walk(workspace):
        if os.path.basename(folder) != "__pycache__":
            yield from (f"{folder}/{name}" for name in names)
