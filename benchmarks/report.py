"""Markdown tables, and the hardware and versions behind them."""

import os
import platform
import re
import shutil
import sqlite3
import subprocess
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil
from sqlalchemy.exc import DBAPIError

from benchmarks.harness.databases import POSTGRES, added_round_trip, administer

_PACKAGES = ("onbeat", "apscheduler", "dbos", "huey", "pgqueuer", "procrastinate", "temporalio", "aiohttp")


def absence(system):
    """Why the system cannot run here, if it cannot."""
    if system == "temporal":
        return None if shutil.which("temporal") and find_spec("temporalio") else "not installed"
    return None if system == "floor" or find_spec(system) else "not installed"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def setting():
    memory = psutil.virtual_memory().total / 2**30
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}", *_servers()]
    versions += [f"{name} {metadata.version(name)}" for name in _PACKAGES if find_spec(name)]
    return (
        f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.release()}, "
        f"data on {_file_system()}. Load average before the run: {os.getloadavg()[0]:.1f}.\n\n{', '.join(versions)}."
    )


def _processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


def _file_system():
    scratch = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if scratch.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def _servers():
    try:
        version, fsync, commit = (
            administer(POSTGRES, f"SHOW {name}") for name in ("server_version", "fsync", "synchronous_commit")
        )
        yield f"PostgreSQL {version.split()[0]} (fsync {fsync}, synchronous_commit {commit})"
        yield f"a delay proxy that adds {added_round_trip(1):.2f} ms for 1 and {added_round_trip(5):.2f} ms for 5"
    except (DBAPIError, ImportError):
        yield "no PostgreSQL"
    if shutil.which("temporal"):
        yield subprocess.run(["temporal", "--version"], capture_output=True, text=True, timeout=30).stdout.strip()
