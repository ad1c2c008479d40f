"""What a worker needs from whatever runs its job's functions."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from onbeat.nodes.python.worker.surroundings import Place


class Runner(Protocol):
    def is_outdated(self) -> bool:
        """Whether the next request needs a new process."""

    def function(self, source_or_name: str, values: list[Any], place: Place) -> Callable[[], Any]: ...

    def complete(self, coroutine: Coroutine[Any, Any, Any]) -> Any: ...

    def explain(self, error: BaseException, source_or_name: str) -> str:
        """Log the traceback, and return the message."""

    def finish(self) -> int:
        """Tidy up after a function, and return flags for its answer."""

    def close(self) -> None:
        """The worker is about to exit."""
