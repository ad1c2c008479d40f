"""Child processes that always end, and what they cost."""

import ctypes
import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.harness.checks import BadSample, require, wait_for

ROOT = Path(__file__).parents[2]


def environment(**extra):
    """Nothing of the caller's own onbeat, Temporal or proxy settings gets through."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ONBEAT_", "TEMPORAL_", "DBOS"))}
    return {**kept, "PYTHONPATH": str(ROOT), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", **extra}


def last_line(text):
    return (text.strip().splitlines() or ["no output"])[-1]


class Child:
    def __init__(self, argv, folder, env=None):
        descriptor, path = tempfile.mkstemp(".log", dir=folder)
        self._log = Path(path)
        with open(descriptor, "w") as log:
            self._popen = subprocess.Popen(
                argv, cwd=folder, env=env or environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                start_new_session=True,
            )  # fmt: skip
        self.process = psutil.Process(self._popen.pid)
        self._descendants = []

    def log(self):
        return self._log.read_text(errors="replace")

    def await_line(self, marker, seconds=60):
        """What follows `marker` on the first whole line that has it."""

        def found():
            has_ended = self._popen.poll() is not None
            rest, newline, _ = self.log().partition(marker)[2].partition("\n")
            if has_ended and not newline:
                raise BadSample(last_line(self.log()))
            return newline and [rest]

        return wait_for(found, f"a process to print {marker!r}", seconds, every=0.05)[0]

    def ask_to_stop(self):
        # Steps have sessions of their own, so they are noted while they still have a parent.
        self._descendants += tree(self.process)[1:]
        self._popen.terminate()

    def __enter__(self):
        return self

    def __exit__(self, *_details):
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()
        self._popen.wait()


def run(argv, folder, env=None):
    """What the command printed."""
    done = subprocess.run(
        argv, cwd=folder, env=env or environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    require(done.returncode == 0, last_line(done.stderr))
    return done.stdout


def tree(root):
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []


def megabytes(processes):
    """PSS, which counts a shared page once. Only Linux has it; elsewhere this is the unshared memory."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total / 1e6


def exact_cpu_seconds(root):
    """The usual count is in steps of 10 ms, too coarse for an idle server. Ended threads and children count."""
    total, clock = 0, ctypes.c_int()
    for process in tree(root):
        require(ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0, "a process has no clock")
        total += time.clock_gettime(clock.value) + sum(process.cpu_times()[2:4])
    return total


def cpu_seconds(root):
    return sum(sum(process.cpu_times()[:4]) for process in tree(root))


@contextmanager
def peak_memory(figures):
    """Samples all of this process's descendants, and leaves the peak in `figures`."""
    done, peak = threading.Event(), 0

    def watch():
        nonlocal peak
        while not done.is_set():
            began = time.thread_time()
            peak = max(peak, megabytes(tree(psutil.Process())[1:]))
            done.wait(max(0.05, 20 * (time.thread_time() - began)))  # at most a twentieth of a core

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    figures["peak MB"] = peak
