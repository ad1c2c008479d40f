"""Notices when this process has not been keeping time: a start, a suspend, a clock jump or an outage."""

import time

from onbeat.core.clock import SECOND, Clock

_TOLERANCE_MS = 2 * SECOND
HELD_UP_BY_FAULT = "onbeat was held up by an internal error"
_BUSY = "onbeat was busy with its own work"


class ClockWatch:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.now, self._elapsed = clock.now(), clock.monotonic()
        self._worked = time.process_time()
        self._was_busy = False  # through most of a long gap before the last look
        self.jump = 0  # the last change of the wall clock, until a pass has dealt with it
        self.interrupt("onbeat was not running")

    def interrupt(self, cause: str) -> None:
        self.cause = cause
        self.resumed_at = self._clock.now()
        self._resumed = self._clock.monotonic()

    def observe(self) -> None:
        """To be called at least once a second."""
        now, elapsed = self._clock.now(), self._clock.monotonic()
        gap = elapsed - self._elapsed
        jump = now - self.now - gap
        worked, self._worked = self._worked, time.process_time()
        self.now, self._elapsed = now, elapsed
        self._was_busy = gap > _TOLERANCE_MS and (self._worked - worked) * SECOND > gap / 2
        if abs(jump) > _TOLERANCE_MS:
            self.jump = min(jump, self.jump) if self.jump else jump
            self.interrupt("the machine was suspended, or its clock jumped")
        elif gap > _TOLERANCE_MS:
            self.interrupt(_BUSY if self._was_busy else "onbeat was frozen, or was waiting for the database")

    def note_failed_pass(self, *, was_away: bool) -> None:
        """A database also hangs up on a transaction in which onbeat has computed for too long."""
        was_busy = self._was_busy
        self.observe()
        self.interrupt(_BUSY if was_busy else "the database was away" if was_away else HELD_UP_BY_FAULT)

    def steady_for(self) -> int:
        return self._clock.monotonic() - self._resumed
