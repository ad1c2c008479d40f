"""Lets work whose cost a user controls be tried where others wait for it, and given up once it proves slow."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_FOR_ONE_JOB, _SECONDS_FOR_ALL = 0.02, 0.05  # of this thread's CPU time, so a busy machine changes nothing
MOST_DATA = 1 << 19  # bytes that one operation, which cannot be stopped halfway, may handle
SOURCE_WEIGHT = 32  # a byte to compile is as much work as this many of data


class TooSlow(BaseException):
    """It is no fault of the work, so no handler of the work's errors may catch it."""


class _Trial:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.began, self._imported = time.thread_time(), len(sys.modules)

    def spent(self) -> float:
        if len(sys.modules) != self._imported:  # a first use, which says nothing about this work
            self.began, self._imported = time.thread_time(), len(sys.modules)
        return time.thread_time() - self.began


class _Current(threading.local):
    trial: _Trial | None = None


_current = _Current()


def is_on_trial() -> bool:
    return _current.trial is not None


def check_allowance(size: int = 0) -> None:
    """Call it in every loop that a user can make long, and with the `size` of what the next operation handles."""
    if (trial := _current.trial) and (size > MOST_DATA or trial.spent() > trial.seconds):
        raise TooSlow


class Allowance:
    """The time that one turn, or one pass of the event loop, can spare."""

    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()  # in microseconds, by job
        self._left = _SECONDS_FOR_ALL

    def attempt(self, job: str, function: Callable[..., T], *arguments: Any) -> T:
        """Raises `TooSlow`, so `function` must change nothing."""
        seconds = min(self._left, _SECONDS_FOR_ONE_JOB - self._spent[job] / 1e6)
        if seconds <= 0:
            raise TooSlow
        trial = _current.trial = _Trial(seconds)
        try:
            return function(*arguments)
        finally:
            _current.trial, spent = None, trial.spent()
            self._left -= spent
            self._spent[job] += int(spent * 1e6)
