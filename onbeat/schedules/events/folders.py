"""Lists the files that match a glob. Network folders tell of no changes, so looking is the only way."""

import asyncio
import os
import re
import stat
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from onbeat.core.digests import digest

MOST_FILES = 100_000
_LAST_TIME_NS = 2**63 - 1  # that a column holds
_WILDCARD = re.compile(r"[*?[]")
_ESCAPED = re.compile(r"\[([*?[])]")


class File(NamedTuple):
    path: str
    size: int
    modified_ns: int
    changed_ns: int  # unlike the other, this time cannot be set, and moving a file renews it


class Unreadable(Exception):
    def __init__(self, cause: str, *, is_missing: bool = False) -> None:
        super().__init__(cause)
        self.is_missing = is_missing


def list_files(pattern: str) -> dict[str, File]:
    """By the hash of the path. As in a shell, only a dot matches the dot that begins a name."""
    parts = pattern.split("/")
    fixed = next((at for at, part in enumerate(parts[:-1]) if _WILDCARD.search(_ESCAPED.sub("", part))), len(parts) - 1)
    folder, rest = _ESCAPED.sub(r"\1", "/".join(parts[:fixed])) or "/", parts[fixed:]
    wants_hidden = any(part.startswith(".") for part in rest)
    if not _WILDCARD.search(pattern) and os.path.isdir(pattern):
        raise Unreadable(f"{pattern} is a folder; for its files, write {pattern.rstrip('/')}/*")
    found: dict[str, File] = {}
    try:
        os.scandir(folder).close()  # globbing takes a folder that it cannot read for an empty one
        for path in map(str, Path(folder).glob("/".join(rest))):
            if (wants_hidden or "/." not in path[len(folder) - 1 :]) and (file := _file_at(path)):
                found[digest(os.fsencode(path).hex(), size=16)] = file
            if len(found) > MOST_FILES:
                raise Unreadable(f"more than {MOST_FILES:,} files match {pattern}; move the old ones away")
    except OSError as error:
        cause = f"the folder {folder} cannot be read: {error.strerror}"
        raise Unreadable(cause, is_missing=error.filename == folder and isinstance(error, FileNotFoundError)) from None
    return found


def begin_listing(pattern: str) -> asyncio.Future[dict[str, File]]:
    """On a thread of its own, which a folder that hangs may keep without holding up others, or an exit."""
    result = Future[dict[str, File]]()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(list_files(pattern))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, name="onbeat-folder", daemon=True).start()
    return asyncio.wrap_future(result)


def _file_at(path: str) -> File | None:
    try:
        status = os.stat(path)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or os.path.islink(path):  # just moved away, or a link to nothing
            return None
        raise
    if not stat.S_ISREG(status.st_mode):
        return None
    shown = os.fsencode(path).decode(errors="backslashreplace")
    return File(shown, status.st_size, max(0, min(status.st_mtime_ns, _LAST_TIME_NS)), status.st_ctime_ns)
