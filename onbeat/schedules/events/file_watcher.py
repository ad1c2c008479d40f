"""Looks at the watched folders, away from the loop, and takes a turn only when something has changed."""

import asyncio
import logging
import time
from functools import partial

from msgspec.structs import replace

from onbeat.core.aside import aside
from onbeat.core.clock import MINUTE, SECOND, Clock
from onbeat.core.errors import Unavailable
from onbeat.schedules.events import seen_files
from onbeat.schedules.events.folders import File, Unreadable, begin_listing
from onbeat.schedules.events.seen_files import ALL_WATCHES, Finding, Seen, Watch
from onbeat.storage.database import Storage
from onbeat.storage.transaction import ONBEAT, Tx

log = logging.getLogger("onbeat")

_FILES_PER_TURN = 200
_FEW_FILES = 500  # more are compared on a thread
_PATIENCE_SECONDS = 20
# Large folders, and many, are looked at less often than each second.
_REST_PER_SECOND, _REST_PER_WATCH_SECONDS = 10, 0.01
_COMPLAINS_EVERY_MS = 5 * MINUTE  # about a folder that another server can read


class _Folder:
    """What this process knows of one watch."""

    def __init__(self, watch: Watch) -> None:
        self.since_ns = watch.since_ns
        self.revision: int | None = None  # of `seen`
        self.seen: dict[str, Seen] = {}
        self.unsettled: dict[str, tuple[tuple[int, int], int]] = {}  # a size and a time, and since when it has had them
        self.missed: set[str] = set()  # reported gone already: if one is back on record, another server sees it
        self.listing: asyncio.Future[dict[str, File]] | None = None
        self.look: asyncio.Task[None] | None = None
        self.rests_until = 0.0
        self.complained_at: int | None = None

    def findings(self, watch: Watch, files: dict[str, File], elapsed: int, now: int) -> list[Finding]:
        """First what is only noted, and then the events, oldest first."""
        noted, arrived, unsettled = [], [], {}
        for key, file in files.items():
            old, version = self.seen.get(key), (file.size, file.modified_ns)
            is_same = old is not None and (old.size, old.modified_ns) == version
            if old and is_same and old.gone_at is None and old.changed_ns == file.changed_ns:
                continue
            seen = Seen(watch.schedule_id, key, *version, file.changed_ns)
            # One that is back untouched was only out of sight. One that never left has had its owner changed, say.
            is_known = old and is_same and (old.gone_at is None or old.changed_ns == file.changed_ns)
            if is_known or (watch.existing is None and file.changed_ns <= watch.since_ns):
                noted.append(Finding(seen))
                continue
            before, since = self.unsettled.get(key, (None, 0))
            unsettled[key] = version, since if before == version else elapsed
            if elapsed - unsettled[key][1] >= watch.settle_ms:
                arrived.append((file.modified_ns, file.path, Finding(seen, file)))
        self.unsettled = unsettled
        self.missed = {key for key in self.missed if key in self.seen and key not in files}
        gone = (seen for key, seen in self.seen.items() if key not in files and key not in self.missed)
        noted += (Finding(replace(seen, gone_at=now)) for seen in gone if seen.gone_at is None)
        return noted + [finding for *_, finding in sorted(arrived)]


class FileWatcher:
    def __init__(self, storage: Storage, clock: Clock) -> None:
        self._storage = storage
        self._clock = clock
        self._folders: dict[str, _Folder] = {}
        self._has_watches = False

    def follow(self, tx: Tx) -> None:
        """In each pass. Without a watch, nothing is read for this."""
        self._has_watches = seen_files.is_anything_watched(tx)

    async def keep_looking(self) -> None:
        """Each second. It waits for no folder."""
        for watch in await self._watches() if self._has_watches or self._folders else ():
            if time.monotonic() >= self._folders[watch.schedule_id].rests_until:
                self._begin(watch)

    async def look(self, *, only_new: bool = False) -> None:
        """At once. After a watch is made, this settles which files were there before it."""
        watches = [watch for watch in await self._watches() if watch.existing is None or not only_new]
        await asyncio.shield(asyncio.gather(*map(self._begin, watches)))

    def stop(self) -> None:
        for folder in self._folders.values():
            if folder.look:
                folder.look.cancel()

    async def _watches(self) -> list[Watch]:
        watches = list(await self._storage.read(lambda tx: tx.rows(ALL_WATCHES)))
        known, self._folders = self._folders, {}
        for watch in watches:
            folder = known.get(watch.schedule_id)
            self._folders[watch.schedule_id] = (
                folder if folder and folder.since_ns == watch.since_ns else _Folder(watch)
            )
        return watches

    def _begin(self, watch: Watch) -> asyncio.Task[None]:
        folder = self._folders[watch.schedule_id]
        if folder.look is None or folder.look.done():
            folder.look = asyncio.create_task(self._try_looking(watch, folder))
        return folder.look

    async def _try_looking(self, watch: Watch, folder: _Folder) -> None:
        try:
            try:
                await self._look_at(watch, folder)
            except Unreadable as error:
                await self._complain(watch, folder, error)
        except Unavailable:
            pass  # the loop has said so
        except Exception:
            log.exception("looking for the files of schedule %s failed", watch.schedule_id)

    async def _look_at(self, watch: Watch, folder: _Folder) -> None:
        """`watch` was read before the folder is, so a report that rests on an older view than another's is refused."""
        if folder.revision != watch.revision:
            folder.seen = await self._storage.read(partial(seen_files.read_seen, watch.schedule_id))
            folder.revision = watch.revision
        files = await self._list(watch, folder)
        folder.complained_at = None
        if watch.unreadable_since is not None:
            await self._storage.write(partial(seen_files.note_readable, watch), ONBEAT)
        compare = partial(folder.findings, watch, files, self._clock.monotonic(), self._clock.now())
        findings = compare() if len(files) + len(folder.seen) < _FEW_FILES else await aside(compare)
        for start in range(0, len(findings) or int(watch.existing is None), _FILES_PER_TURN):
            part, existing = findings[start : start + _FILES_PER_TURN], watch.existing
            if existing is None and start + _FILES_PER_TURN >= len(findings):
                existing = sum(file.changed_ns <= watch.since_ns for file in files.values())
            recorded = await self._storage.write(partial(seen_files.record, watch, part, existing), ONBEAT)
            if recorded is None:
                return
            folder.revision, taken = recorded
            watch = replace(watch, revision=folder.revision)
            folder.seen.update((seen.path_hash, seen) for seen, _ in part[:taken])
            folder.missed.update(seen.path_hash for seen, _ in part[:taken] if seen.gone_at)
            if taken < len(part):
                return

    async def _list(self, watch: Watch, folder: _Folder) -> dict[str, File]:
        began = time.monotonic()
        if folder.listing is None or folder.listing.done():  # or else the last one still hangs
            folder.listing = begin_listing(watch.pattern)
        await asyncio.wait([folder.listing], timeout=_PATIENCE_SECONDS)
        if not folder.listing.done():
            raise Unreadable(f"the folder of {watch.pattern} has not answered for {_PATIENCE_SECONDS} seconds")
        rest = max(_REST_PER_SECOND * (time.monotonic() - began), _REST_PER_WATCH_SECONDS * len(self._folders))
        folder.rests_until = began + min(rest, MINUTE / SECOND / 2)
        listing, folder.listing = folder.listing, None
        return listing.result()

    async def _complain(self, watch: Watch, folder: _Folder, error: Unreadable) -> None:
        elapsed = self._clock.monotonic()
        if watch.unreadable_since is None:
            if folder.complained_at is not None and elapsed - folder.complained_at < _COMPLAINS_EVERY_MS:
                return
            folder.complained_at = elapsed
        elif watch.problem and watch.failing_since is not None:
            return
        await self._storage.write(partial(seen_files.note_unreadable, watch, error), ONBEAT)
