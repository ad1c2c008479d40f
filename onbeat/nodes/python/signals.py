"""Where a signal comes from."""

from typing import Protocol

from msgspec import Struct


class Copy(Protocol):
    """Of the files that a signal was applied with."""

    @property
    def folder(self) -> str: ...

    def is_there(self) -> bool: ...

    async def fetch(self) -> None: ...


class SignalSource(Struct, frozen=True):
    path: str  # the Python file that declares it
    python: str | None = None  # its interpreter, unless the step names one
    copy: Copy | None = None  # which holds `path`, once it is fetched
