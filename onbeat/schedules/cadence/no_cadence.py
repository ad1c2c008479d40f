"""The cadence of a schedule that only events fire."""

from onbeat.core.times import END_OF_TIME
from onbeat.schedules.cadence.kind import Kind


class NoCadence(Kind):
    field = stored_as = "timezone"  # the one setting that it has

    def __init__(self, stored: None, zone: str) -> None:
        self._zone = zone

    @staticmethod
    def read(typed: None, start: int | None, zone: str) -> None:
        return None

    def spelled(self) -> str:
        return self._zone

    def describe(self) -> str:
        return "No cadence"

    def after(self, instant: int, known: int) -> int:
        return END_OF_TIME

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        return 0, []
