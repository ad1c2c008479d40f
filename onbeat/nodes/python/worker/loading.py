"""The time spent loading code. It says nothing about a function's pace, and another worker would spend it again."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic


class _Loading:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.announce: Callable[[bool], None] = lambda _: None
        self._depth = 0
        self._began = 0.0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._began = monotonic()
            self.announce(True)

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += monotonic() - self._began
            self.announce(False)


loading = _Loading()
