"""What a kind of cadence provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.day_times import DayTimes


class Shift(NamedTuple):
    """What a clock change does to a deadline. `at` is the deadline, or when a dropped one would have been."""

    at: int
    effect: Literal["moved", "dropped", "repeated"]
    note: str


class Deadlines(ABC):
    """Times in epoch milliseconds."""

    @abstractmethod
    def after(self, instant: int, known: int) -> int:
        """The first deadline after `instant`, or a time past the year 9998. `known` is a deadline, for the phase."""

    @abstractmethod
    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        """How many deadlines there are from the deadline `first` to `end`, both included, and the last `keep`.

        After years of downtime this must still be quick.
        """

    def shift(self, deadline: int) -> Shift | None:
        return None


class Kind(Deadlines):
    """A rule for deadlines. `Cadence` adds the calendar, the jitter, the start and the end.

    A kind is made from what `read` returned and the cadence's zone, and is shared by the schedules that have both.
    """

    field: ClassVar[str]  # of the setting that chooses this kind
    stored_as: ClassVar[str]  # the attribute of `Cadence` that holds what `read` returned
    # Whether each deadline is counted from the one before. Otherwise they are times on a zone's wall clock.
    is_elapsed_time: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, stored: Any, zone: str) -> None: ...

    @staticmethod
    @abstractmethod
    def read(typed: Any, start: int | None, zone: str) -> Any:
        """What to store for the setting's value: hashable, and JSON. It refuses what is wrong in itself."""

    @staticmethod
    def translate(typed: Any) -> dict[str, Any]:
        """The request's fields to use instead, if the setting's value is in another scheduler's spelling."""
        return {}

    def ambiguity(self) -> str | None:
        """Why a new schedule may not have this rule, though a stored one keeps it."""
        return None

    def notes(self) -> list[str]:
        """Where the rule may not do what its author expects."""
        return []

    @abstractmethod
    def spelled(self) -> Any:
        """The setting's value in a schedule's record."""

    @abstractmethod
    def describe(self) -> str:
        """The rule in plain English."""

    def by_day(self, first: int, zone: str) -> DayTimes:
        """Its deadlines as times of day, for a calendar to move. Elapsed time begins with the deadline `first`."""
        raise Invalid("these deadlines cannot be moved; use --on-closed skip", field="onClosed")
