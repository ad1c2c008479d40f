"""Ending the processes of a step.

A step leads a session of its own. Signals go to every group in that session, because programs such
as `timeout` move their children to a new group.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field

from onbeat.nodes.protocol import KILL_AFTER_SECONDS

FIRST_LOOK_SECONDS = 0.002
LONGEST_LOOK_SECONDS = 0.05


def describe_exit(code: int) -> str:
    """`code` is negative for a signal, as in `subprocess`."""
    if code >= 0:
        return f"exited with code {code}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def members_of(sessions: Container[int]) -> dict[int, int]:
    """The processes in these sessions, each with its session."""
    import psutil

    found = {}
    for pid in psutil.pids():
        with suppress(OSError):
            if (session := os.getsid(pid)) in sessions:
                found[pid] = session
    return found


def prefer_for_oom_kill(pid: int) -> None:
    """When memory runs out, Linux is to kill this process, or one that it starts from now on, before the engine."""
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"1000")


def living_groups(sessions: Container[int]) -> dict[int, set[int]]:
    """The groups in each session that still has a process. Zombies do not count: nobody may reap them."""
    import psutil

    found: dict[int, set[int]] = {}
    for pid, session in members_of(sessions).items():
        with suppress(OSError, psutil.Error):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.setdefault(session, set()).add(os.getpgid(pid))
    return found


@dataclass
class _Ending:
    then: Callable[[], None]
    kill_at: float
    warned: set[int] = field(default_factory=set)

    def warn(self, group: int) -> None:
        if group not in self.warned:
            self.warned.add(group)
            signal_group(group, signal.SIGTERM)
            signal_group(group, signal.SIGCONT)


class Reaper:
    """Ends sessions, with one timer and one look at the process table for all of them."""

    def __init__(self) -> None:
        self._endings: dict[int, _Ending] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._delay = FIRST_LOOK_SECONDS

    def end(self, session: int, then: Callable[[], None], *, kill: bool = False) -> None:
        """Send TERM and later KILL, and call `then` once when nothing is left. A repeat can hasten it."""
        loop = asyncio.get_running_loop()
        ending = self._endings.setdefault(session, _Ending(then, loop.time() + KILL_AFTER_SECONDS))
        if kill:
            ending.kill_at = 0
            signal_group(session, signal.SIGKILL)
        else:
            ending.warn(session)
        self._delay = FIRST_LOOK_SECONDS
        self._timer = self._timer or loop.call_later(self._delay, self._look)

    def _look(self) -> None:
        loop = asyncio.get_running_loop()
        self._delay = min(self._delay * 2, LONGEST_LOOK_SECONDS)
        self._timer = loop.call_later(self._delay, self._look)
        living = living_groups(self._endings)
        for session, ending in list(self._endings.items()):
            if session not in living:
                signal_group(session, signal.SIGKILL)  # in case one was born during the look
                loop.call_soon(self._endings.pop(session).then)
            for group in living.get(session, ()):
                if loop.time() < ending.kill_at:
                    ending.warn(group)
                else:
                    signal_group(group, signal.SIGKILL)
        if not self._endings:
            self._timer.cancel()
            self._timer = None
