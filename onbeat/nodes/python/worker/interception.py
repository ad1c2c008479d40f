"""Learning of calls to the standard library, where looking for their effects after every step would be slow."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any


def before_calls(owner: object, name: str, notice: Callable[..., object]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def noticed(*arguments: Any, **keywords: Any) -> Any:
        notice(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, noticed)


class Overrides:
    """The entries of a table, such as the environment, that have been set. `note` must precede each change."""

    def __init__(self, get: Callable[[Any], Any], put: Callable[[Any, Any], object]) -> None:
        self._get = get
        self._put = put
        self._originals: dict[Any, Any] = {}
        self._values: dict[Any, Any] = {}

    def note(self, key: Any, value: Any) -> None:
        if key not in self._originals:
            self._originals[key] = self._get(key)
        self._values[key] = value

    def put_for_good(self, key: Any, value: Any) -> None:
        self._put(key, value)
        del self._originals[key], self._values[key]

    def read(self) -> dict[Any, Any]:
        return self._values.copy()

    def write(self, values: dict[Any, Any]) -> None:
        for key in list(self._values):
            self._put(key, values.get(key, self._originals[key]))
        self._values = values.copy()
