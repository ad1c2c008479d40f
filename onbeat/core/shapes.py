"""The shape of a JSON value: its keys and types. Many schemas ask about nothing else, such as those of signals."""

import re
from contextlib import suppress
from typing import Any

_WITHOUT_SCHEMAS = {"required", "title", "description", "default", "examples", "format", "type"}
_MOST_MEMBERS, _DEEPEST = 16, 3
_MOST_SHAPES, _LONGEST_SHAPE = 16, 2_000
_DEFINITION = re.compile(r"#/\$defs/\w+")


def _asks_only_for_shape(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    for keyword, rule in schema.items():
        if keyword in ("properties", "$defs") and isinstance(rule, dict):
            is_plain = all(map(_asks_only_for_shape, rule.values()))
        elif keyword == "anyOf" and isinstance(rule, list):
            is_plain = all(map(_asks_only_for_shape, rule))
        elif keyword in ("items", "additionalProperties"):
            is_plain = _asks_only_for_shape(rule)
        else:
            is_plain = keyword in _WITHOUT_SCHEMAS or (keyword == "$ref" and bool(_DEFINITION.fullmatch(str(rule))))
        if not is_plain:
            return False
    return True


def _shape_of(value: Any, depth: int = 0) -> object:
    if isinstance(value, float):
        return float, value.is_integer()  # to a schema, 2.0 is an integer
    if not isinstance(value, dict | list):
        return type(value)
    if len(value) > _MOST_MEMBERS or depth == _DEEPEST:
        raise OverflowError
    if isinstance(value, list):
        return frozenset([_shape_of(member, depth + 1) for member in value])
    return dict, *[(key, _shape_of(member, depth + 1)) for key, member in value.items()]


class FittingShapes:
    """Those that one schema has accepted. A check costs a third of starting a run, and a job's inputs are alike."""

    def __init__(self, schema: Any) -> None:
        self._is_decisive = _asks_only_for_shape(schema)
        self._shapes: set[object] = set()

    def __contains__(self, value: Any) -> bool:
        with suppress(OverflowError):
            return bool(self._shapes) and _shape_of(value) in self._shapes
        return False

    def add(self, value: Any) -> None:
        with suppress(OverflowError):
            has_room = self._is_decisive and len(self._shapes) < _MOST_SHAPES
            if has_room and len(repr(shape := _shape_of(value))) <= _LONGEST_SHAPE:
                self._shapes.add(shape)
