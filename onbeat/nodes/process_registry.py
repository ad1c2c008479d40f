"""A record on disk of the processes that an engine has running, so that its successor can end them."""

import logging
import os
import signal
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from onbeat.core.home import is_open_as
from onbeat.core.ids import random_id
from onbeat.nodes.processes import living_groups, signal_group

# Every step inherits the registry's name in this variable. It proves whose a process is when its id cannot.
OWNER_VARIABLE = "ONBEAT_OWNER"

_ENTRY = struct.Struct("qd")  # a session's id, and when it was written
_LINK_TO_REMOVE = "remove"
_FREE, _SPAWNING = 0, -1
_CLOCK_SLACK_SECONDS = 0.02
_LONGEST_SPAWN_SECONDS = 60
_PATIENCE_SECONDS = 30

log = logging.getLogger("onbeat")

if sys.platform == "linux":
    # Time since boot, which setting the clock does not move.

    def _now() -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def _started_at(pid: int) -> float:
        ticks = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return int(ticks) / os.sysconf("SC_CLK_TCK")

    def _suffix() -> str:
        return f".{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}.groups"

else:
    # Wall time, which also tells one boot from the next.
    _now = time.time

    def _started_at(pid: int) -> float:
        import psutil

        return psutil.Process(pid).create_time()

    def _suffix() -> str:
        return ".groups"


class ProcessRegistry:
    """One file of fixed-size slots. It outlives a crash without fsync; a power cut leaves no survivors."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.owner = random_id("engine")
        self._file: int | None = None
        self._free: list[int] = []
        self._slots = 0

    def reserve(self) -> int:
        """Take a slot before spawning, so that a crash in between loses no process."""
        if not self._free:
            self._free.append(self._slots)
            self._slots += 1
        self.record(self._free[-1], _SPAWNING)
        return self._free.pop()

    def record(self, slot: int, session: int) -> None:
        if self._file is None:
            self._file = self._open()
        os.pwrite(self._file, _ENTRY.pack(session, _now()), slot * _ENTRY.size)

    def keep_file(self) -> None:
        """Write the record again if it has been deleted."""
        if self._file is not None and not is_open_as(self._path, self._file):
            lost, self._file = self._file, self._open()
            with open(lost, "rb") as entries:
                os.pwrite(self._file, entries.read(), 0)

    def _open(self) -> int:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = self.folder / (self.owner + _suffix())
        return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)

    def release(self, slot: int) -> None:
        self.record(slot, _FREE)
        self._free.append(slot)

    def temporary_folder(self) -> TemporaryDirectory[str]:
        """After a crash it goes with the registry's own folder."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True)

    @contextmanager
    def temporary_file(self, path: Path) -> Iterator[None]:
        """Remove a file elsewhere afterwards. After a crash, a link to it tells the successor to."""
        with self.temporary_folder() as folder:
            (link := Path(folder, _LINK_TO_REMOVE)).symlink_to(path)
            try:
                yield
            finally:
                _remove_target(link)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def kill_survivors(folder: Path) -> None:
    """Kill what the dead owner of `folder` left running, and wait until it is gone. Remove its temporary files."""
    for path in folder.glob("*" + _suffix()):
        with suppress(FileNotFoundError):  # another successor was quicker
            sessions = _surviving_sessions(path) - {os.getsid(0)}
            give_up_at = time.monotonic() + _PATIENCE_SECONDS
            while living := living_groups(sessions):
                if time.monotonic() > give_up_at:
                    log.warning("processes in the sessions %s could not be killed", sorted(living))
                    break
                for group in set[int]().union(*living.values()):
                    signal_group(group, signal.SIGKILL)
                time.sleep(0.005)
            path.unlink()
    for link in folder.glob(f"*/{_LINK_TO_REMOVE}"):
        _remove_target(link)


def _remove_target(link: Path) -> None:
    with suppress(OSError):
        link.readlink().unlink()


def _surviving_sessions(path: Path) -> set[int]:
    import psutil

    owner = path.name.partition(".")[0]
    entries = list(_ENTRY.iter_unpack(path.read_bytes()))
    recorded: dict[int, float] = {session: at for session, at in entries if session > 0}
    spawning_since = min((at for session, at in entries if session == _SPAWNING), default=float("inf"))

    def survived(pid: int, session: int) -> bool:
        if session not in recorded:
            if _started_at(pid) < spawning_since - _CLOCK_SLACK_SECONDS:
                return False
        elif pid == session:
            # A process that took over the id started after the record was written.
            return -_CLOCK_SLACK_SECONDS <= recorded[session] - _started_at(pid) <= _LONGEST_SPAWN_SECONDS
        return bool(psutil.Process(pid).environ().get(OWNER_VARIABLE) == owner)

    sessions = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if survived(pid, session := os.getsid(pid)):
                sessions.add(session)
    return sessions
