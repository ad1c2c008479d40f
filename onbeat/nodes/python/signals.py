"""Where a signal comes from."""

from msgspec import Struct


class SignalSource(Struct, frozen=True):
    path: str  # the Python file that declares it
    python: str | None = None  # its interpreter, unless the step names one
