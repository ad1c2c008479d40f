"""Objects that note their own changes, so that none can be changed and not saved."""

from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

T = TypeVar("T")


class Changes(Generic[T]):
    """What has yet to be written. The current request's part is kept apart, in case that request fails."""

    def __init__(self) -> None:
        self.current: dict[T, None] = {}
        self.earlier: dict[T, None] = {}

    def add(self, changed: T) -> None:
        self.current[changed] = None

    def end_request(self) -> None:
        self.earlier.update(self.current)
        self.current.clear()

    def take(self) -> dict[T, None]:
        self.end_request()
        taken, self.earlier = self.earlier, {}
        return taken


class Tracked(Struct, eq=False, kw_only=True):
    changed: dict[Any, None] = {}
    is_stored: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        force_setattr(self, name, value)
        self.changed[self] = None

    def track(self, changes: Changes[Any], *, is_stored: bool) -> None:
        force_setattr(self, "changed", changes.current)
        if is_stored:
            force_setattr(self, "is_stored", True)
        else:
            changes.current[self] = None


def new_and_changed(objects: dict[T, None]) -> tuple[list[T], list[T]]:
    """Sorts `Tracked` objects that are about to be written by whether they have a row yet."""
    new: list[Any] = []
    changed: list[Any] = []
    each: Any
    for each in objects:
        if each.is_stored:
            changed.append(each)
        else:
            new.append(each)
            force_setattr(each, "is_stored", True)
    return new, changed
