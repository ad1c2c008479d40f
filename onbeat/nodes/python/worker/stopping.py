"""A cancel or a timeout arrives as SIGTERM, and is raised inside the function."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

_SECONDS_FOR_CHILDREN = 2.5  # half of the time until SIGKILL


class Stopped(SystemExit):
    """`except Exception` does not catch it, and asyncio lets it through."""


class Stopping:
    def __init__(self) -> None:
        self.has_begun = False

    def listen(self) -> None:
        signal.signal(signal.SIGTERM, self._raise)
        os.register_at_fork(after_in_child=self._stop_listening)

    def die_if_stopped(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self.has_begun:
            signal.raise_signal(signal.SIGTERM)

    def _stop_listening(self) -> None:
        # multiprocessing ends its pools with SIGTERM.
        if signal.getsignal(signal.SIGTERM) == self._raise:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _raise(self, *_: object) -> None:
        if not self.has_begun:
            self.has_begun = True
            _let_a_child_clean_up()
            raise Stopped("the Python process got SIGTERM")


def _let_a_child_clean_up() -> None:
    """It got the signal too, and `subprocess.run` answers any exception with SIGKILL."""
    give_up_at = time.monotonic() + _SECONDS_FOR_CHILDREN
    with suppress(ChildProcessError, AttributeError):  # macOS has waitid from Python 3.13
        while time.monotonic() < give_up_at and not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.005)
