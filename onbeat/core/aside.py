"""Computes on a thread that gives way quickly.

The loop and the writer let go of the interpreter at each system call, and would wait 5 ms to get it back.
Switching as often at all times would cost a busy server a seventh of its speed.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_SWITCH_SECONDS = 0.000_2


class _Aside:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._computing = 0
        self._usual_seconds = 0.0

    async def __call__(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            if not self._computing:
                self._usual_seconds = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_SECONDS)
            self._computing += 1
        try:
            return await asyncio.to_thread(work, *arguments)
        finally:
            with self._lock:
                self._computing -= 1
                if not self._computing:
                    sys.setswitchinterval(self._usual_seconds)


aside = _Aside()
