"""A parsed expression, and how errors quote one."""

import re
from typing import Any

from msgspec import Struct

from onbeat.core.errors import Invalid
from onbeat.core.text import storable

OPEN = "${{"
VARIABLES = ("input", "steps", "secrets", "vars", "run", "schedule", "event", "item")
OUTPUT = "output"  # of a try, for the `until` of a poll alone
ZONE = "zone"  # the schedule's. No expression can name it, but these filters default to it:
TIME_FILTERS = frozenset({"date", "shift"})
STATUS_FUNCTIONS = ("success", "failure", "always")
STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""

Path = tuple[str | int, ...]


class Expression(Struct, frozen=True):
    source: str
    paths: tuple[Path, ...]  # each use of a variable, with the constant keys that follow it
    functions: frozenset[str] = frozenset()  # those that it calls, and the time filters that it may apply
    tree: Any = None  # Jinja's syntax tree; None if the expression is just its one path


class BadExpression(Invalid):
    text_line = 1  # the line of the surrounding text where it starts


def shown(source: str) -> str:
    """An expression as errors quote it."""
    short = storable(" ".join(source.split()))
    return f"{OPEN} {short if len(short) <= 80 else short[:80] + '…'} }}}}"


def without_strings(source: str) -> str:
    return re.sub(STRING, "''", source, flags=re.DOTALL)
