"""Notices when this process has not been keeping time: a start, a suspend, a clock jump or an outage."""

from onbeat.core.clock import SECOND, Clock

_TOLERANCE_MS = 2 * SECOND


class ClockWatch:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.now, self._elapsed = clock.now(), clock.monotonic()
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
        self.now, self._elapsed = now, elapsed
        if abs(jump) > _TOLERANCE_MS:
            self.jump = min(jump, self.jump) if self.jump else jump
            self.interrupt("the machine was suspended, or its clock jumped")
        elif gap > _TOLERANCE_MS:
            self.interrupt("onbeat was frozen, or was waiting for the database")

    def steady_for(self) -> int:
        return self._clock.monotonic() - self._resumed
