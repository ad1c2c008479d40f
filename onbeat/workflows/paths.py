"""Fills in the expressions of file paths. Data cannot lead out of the folder that is written before it."""

import glob
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text
from onbeat.expressions.expression import Expression, shown
from onbeat.expressions.rendering import Rendering, without_nul
from onbeat.expressions.syntax import sole_expression, split


class FilePath(NamedTuple):
    path: str  # absolute
    pattern: str  # the same as a glob, in which only what the author wrote is special


class Paths:
    """`folder` is the step's. A path that an expression begins may be absolute only within it or `others`."""

    def __init__(self, rendering: Rendering | None, folder: str, others: Sequence[str]) -> None:
        self._rendering = rendering
        self._folder = folder
        self._roots = tuple(os.path.join(os.path.normpath(root), "") for root in (folder, *others))

    def render(self, written: Any, what: str) -> list[FilePath]:
        """An entry that is one expression may give several paths, as a list or as the values of a map."""
        found: list[FilePath] = []
        for template in map(as_text, _members(written)):
            if not self._rendering:
                found.append(self._joined([template], what))
            elif expression := sole_expression(template):
                found += (
                    self._joined([(expression, each)], what) for each in _members(self._rendering.value(expression))
                )
            else:
                value = self._rendering.value
                found.append(self._joined([p if isinstance(p, str) else (p, value(p)) for p in split(template)], what))
        return found

    def _joined(self, parts: list[str | tuple[Expression, Any]], what: str) -> FilePath:
        written, pattern, starts = "", "", list[tuple[Expression, str]]()
        for part in parts:
            text = part if isinstance(part, str) else as_text(part[1])
            if not isinstance(part, str):
                starts.append((part[0], written))
            elif not (written or starts):
                text = os.path.expanduser(text)
            written += text
            pattern += text if isinstance(part, str) else glob.escape(text)
        if not without_nul(written, f"a path in {what}"):
            raise Invalid(f"a path in {what} is empty")
        for expression, before in reversed(starts):  # the one nearest to the way out is to blame
            if self._leads_out(written, before):
                folder = (
                    repr(os.path.dirname(before)) if "/" in before else "the step's folder; write the folder before it"
                )
                raise Invalid(
                    f"{shown(expression.source)} makes {written[:200]!r} of a path in {what}, "
                    f"which leads out of {folder}"
                )
        return FilePath(os.path.join(self._folder, written), os.path.join(glob.escape(self._folder), pattern))

    def _leads_out(self, path: str, before: str) -> bool:
        if ".." in path[before.rfind("/") + 1 :].split("/"):
            return True
        return not before and os.path.isabs(path) and not f"{path}/".startswith(self._roots)


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [each for member in (value.values() if isinstance(value, dict) else value) for each in _members(member)]
    return [value]
