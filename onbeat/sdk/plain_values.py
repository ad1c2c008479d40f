"""Python values as JSON values. Like `app`, this needs only the standard library of Python 3.9."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

SCALARS = frozenset({str, int, float, bool, type(None)})


def is_a(kind: type, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, no such value exists."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def is_model(kind: type) -> bool:
    return hasattr(kind, "model_validate_json") and hasattr(kind, "model_dump")


def is_dataclass(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in sys.modules["dataclasses"].fields(value)}


def simplified(value: Any) -> Any:
    """One level nearer to JSON, as an encoder's `default` wants it."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if is_model(kind):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if is_dataclass(kind):
        return fields_of(value)
    if is_a(kind, "decimal", "Decimal") or is_a(kind, "uuid", "UUID") or isinstance(value, os.PathLike):
        return str(value)
    if is_a(kind, "datetime", "timedelta"):
        return value.total_seconds()
    raise TypeError(f"it holds a value of type {kind.__name__}; use dicts, lists, text and numbers")


def plain(value: Any) -> Any:
    """All the way. It also takes sets, and keys that are not text."""
    if type(value) in SCALARS or (isinstance(value, (str, int, float)) and not isinstance(value, Enum)):
        return value
    if isinstance(value, Mapping):
        return {_key(plain(key)): plain(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if isinstance(value, (set, frozenset)):  # in one order, so that a repeated request is the same request
        return sorted(map(plain, value), key=repr)
    return plain(simplified(value))


def _key(key: Any) -> Any:
    if isinstance(key, (list, dict)):
        raise TypeError("it holds a key that is not text, a number or a date")
    return str(key) if type(key) in (int, float) else key


def survives(given: Any, arrived: Any, *, exactly: bool = False) -> bool:
    """Whether nothing was lost on the way. A JSON value may become what it spells, unless `exactly`."""
    kind = type(given)
    if kind in SCALARS and not exactly:
        return True
    if is_model(type(arrived)) and is_model(kind):
        return all(survives(getattr(given, name, None), member, exactly=True) for name, member in arrived)
    if is_dataclass(type(arrived)) and is_dataclass(kind):
        return all(survives(getattr(given, name, None), member) for name, member in fields_of(arrived).items())
    if isinstance(given, Mapping) and isinstance(arrived, Mapping):
        return len(given) == len(arrived) and all(
            survives(key, new_key, exactly=exactly or type(key) is not str) and survives(member, new, exactly=exactly)
            for (key, member), (new_key, new) in zip(given.items(), arrived.items())  # noqa: B905
        )
    if isinstance(given, (list, tuple)) and isinstance(arrived, (list, tuple)):
        pairs = zip(given, arrived)  # noqa: B905
        return len(given) == len(arrived) and all(survives(*pair, exactly=exactly) for pair in pairs)
    if isinstance(given, (set, frozenset)) and isinstance(arrived, Sequence):
        return len(given) == len(arrived) and all(member in given for member in arrived)
    if kind in (dict, list, tuple) and not exactly:
        return True
    if hasattr(given, "isoformat") and hasattr(arrived, "isoformat"):  # in a repeated hour, `==` is never true
        return bool(given.isoformat() == arrived.isoformat())
    return bool(given == arrived)
