"""What is left of the machine for this process, and what the processes of its steps use."""

import os
import resource
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onbeat.nodes.processes import members_of

# The files with a cgroup's limits on memory, and for each the file with its usage and the prefix of its statistics.
_MEMORY_FILES = {
    "memory.max": ("memory.current", ""),
    "memory.high": ("memory.current", ""),
    "memory.limit_in_bytes": ("memory.usage_in_bytes", "total_"),
}
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_STATE, _THREADS, _RESIDENT_PAGES = 0, 17, 21  # in /proc/PID/stat, after the name


class Spare(NamedTuple):
    cores: float
    total_memory: int  # in bytes
    memory: int
    descriptors: int


class Usage(NamedTuple):
    """Of one session."""

    is_busy: bool  # something in it is running, or waits for a core or a disk
    memory: int


def measure_spare(root: Path = Path("/")) -> Spare:
    import psutil

    machine = psutil.virtual_memory()
    cores: float = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    total, available = machine.total, machine.available
    for folder in _cgroups(root, "cpu"):
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            quota, period = map(int, (folder / "cpu.max").read_bytes().split())
            cores = min(cores, quota / period)
        with suppress(OSError):
            if (quota := _number(folder / "cpu.cfs_quota_us")) > 0:
                cores = min(cores, quota / _number(folder / "cpu.cfs_period_us"))
    for folder in _cgroups(root, "memory"):
        for limit_file, (usage_file, prefix) in _MEMORY_FILES.items():
            with suppress(OSError, ValueError):
                if (limit := _number(folder / limit_file)) < machine.total:
                    used = _number(folder / usage_file) - _page_cache(folder, prefix)
                    total, available = min(total, limit), min(available, limit - used)
    return Spare(cores, total, available, _spare_descriptors())


def measure_sessions(sessions: Collection[int]) -> dict[int, Usage]:
    members = members_of(sessions)
    found = dict.fromkeys(sessions, Usage(False, 0))
    for pid, session in members.items():
        (is_busy, memory), others = _usage(pid), found[session]
        found[session] = Usage(is_busy or others.is_busy, memory + others.memory)
    # A shell that runs one short command after another would otherwise always seem to wait.
    for _, session in members.items() ^ members_of(sessions).items():
        found[session] = Usage(True, found[session].memory)
    return found


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's and those above it. In a container, the top one may be all that can be seen."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _number(file: Path) -> int:
    return int(file.read_bytes())


def _page_cache(cgroup: Path, prefix: str) -> int:
    """It counts as used, but is given up on demand."""
    statistics = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    return sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def _spare_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    # From Linux 6.2 the folder's size is their number, and listing thousands takes milliseconds.
    return limit - ((sys.platform == "linux" and os.stat("/dev/fd").st_size) or len(os.listdir("/dev/fd")))


if sys.platform == "linux":
    # psutil takes five times as long, and tells the state of a process's first thread only.

    def _usage(pid: int) -> Usage:
        try:
            threads = [process := _stat(f"/proc/{pid}")]
            if process[_THREADS] != b"1":
                threads = [_stat(f"/proc/{pid}/task/{thread}") for thread in os.listdir(f"/proc/{pid}/task")]
            return Usage(any(each[_STATE] in b"RD" for each in threads), int(process[_RESIDENT_PAGES]) * _PAGE_BYTES)
        except (OSError, IndexError):  # it has just ended
            return Usage(True, 0)

    def _stat(folder: str) -> list[bytes]:
        with open(f"{folder}/stat", "rb", buffering=0) as file:
            return file.read(1024).rpartition(b")")[2].split()

else:

    def _usage(pid: int) -> Usage:
        import psutil

        try:
            process = psutil.Process(pid)
            return Usage(process.status() == psutil.STATUS_RUNNING, process.memory_info().rss)
        except psutil.Error:
            return Usage(True, 0)
