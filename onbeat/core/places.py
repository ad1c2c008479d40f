"""A value together with where it was written, so that errors can name the line."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.values import to_json

T = TypeVar("T")

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_LONGEST_NUMBER = 1_000
_LONGEST_FIELD = 200


class Place(Struct, gc=False):
    """A map, a list or the typed characters of a scalar."""

    file: str
    line: int | None
    content: "dict[str, Place] | list[Place] | str"
    bare: bool = False  # an unquoted scalar, which may stand for a number, a boolean or null
    block: bool = False  # a scalar written below `|` or `>`
    key_line: int | None = None
    field: str | None = None  # for a value from a request

    @classmethod
    def of(cls, value: Any, file: str, field: str | None = None) -> "Place":
        """For JSON values that did not come from a file. `field` is where a request has it; "" is the whole."""
        if isinstance(value, dict):
            members = {str(key): cls.of(member, file, _inside(field, key)) for key, member in value.items()}
            return cls(file, None, members, field=field)
        if isinstance(value, list | tuple):
            return cls(file, None, [cls.of(member, file, field) for member in value], field=field)
        if isinstance(value, str):
            return cls(file, None, value, field=field)
        return cls(file, None, "" if value is None else str(value).lower(), bare=True, field=field)

    def at(self, *path: str | int) -> "Place":
        """The place of a nested key or index, or of its nearest parent that was written."""
        place = self
        for part in path:
            content = place.content
            if isinstance(content, dict) and isinstance(part, str) and part in content:
                place = content[part]
                continue
            if not (isinstance(content, list) and isinstance(part, int) and 0 <= part < len(content)):
                return place if place.field is None else replace(place, field=_inside(place.field, part))
            place = content[part]
        return place

    def error(self, cause: str, *, text_line: int | None = None) -> InvalidFile:
        """An error to raise: at the value's key, or at a line (from 1) of its text."""
        if text_line is not None and self.block and self.line:
            return InvalidFile(self.file, self.line + text_line, cause)
        return InvalidFile(self.file, self.key_line or self.line, cause, field=self.field)

    def check(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function`. If it refuses its arguments, the error names this place."""
        try:
            return function(*arguments)
        except InvalidFile:
            raise
        except Invalid as error:
            raise self.error(error.message) from None

    @property
    def is_null(self) -> bool:
        return self.bare and isinstance(self.content, str) and _WORDS.get(self.content, True) is None

    @property
    def is_respelled(self) -> bool:
        """Whether it is a number that would read differently as text, as `3.10` and `007` would."""
        if not self.bare:
            return False
        value = self.value()
        return type(value) in (int, float) and self.content not in (str(value), to_json(value))

    def value(self) -> Any:
        """Plain JSON data, by the core rules of YAML 1.2."""
        content = self.content
        if isinstance(content, dict):
            return {key: member.value() for key, member in content.items()}
        if isinstance(content, list):
            return [member.value() for member in content]
        if not self.bare:
            return content
        if content in _WORDS:
            return _WORDS[content]
        number = _NUMBER.fullmatch(content)
        if number is None:
            return content
        if len(content) <= _LONGEST_NUMBER:
            if number["decimal"] or number["based"]:
                return int(content, 10 if number["decimal"] else 0)
            if number["real"] and math.isfinite(real := float(content)):
                return real
        raise self.error(f"{content[:40]} reads as a number that JSON cannot hold; quote it if it is text")


def _inside(field: str | None, key: object) -> str | None:
    # Cut short, since every member of a large value repeats its parents' keys.
    return None if field is None else f"{field}.{key}".removeprefix(".")[:_LONGEST_FIELD]


def typed(place: Place, what: str) -> str:
    """The characters typed, even if they look like a number or a boolean."""
    if not isinstance(place.content, str):
        raise place.error(f"{what} must be text, not a list or a map; quote it if it starts with [ or {{")
    if "\0" in place.content:
        raise place.error(f"{what} holds a NUL character; remove it")
    return place.content


def exact_value(place: Place) -> Any:
    """For data that may be used as text or as a number, where only its author knows which `3.10` is."""
    content = place.content
    if isinstance(content, dict):
        return {key: exact_value(member) for key, member in content.items()}
    if isinstance(content, list):
        return [exact_value(member) for member in content]
    if place.is_respelled:
        number = to_json(place.value())
        raise place.error(f'{content} is read as the number {number}; quote it, as "{content}", or write {number}')
    return place.value()
