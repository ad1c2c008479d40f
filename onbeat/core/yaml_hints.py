"""Turns the YAML parser's complaints into advice."""

import re
from typing import TYPE_CHECKING

from onbeat.core.limits import MAX_NESTING

if TYPE_CHECKING:
    from yaml import MarkedYAMLError

TOO_DEEP = f"this is nested deeper than the limit of {MAX_NESTING} levels"

_ENTRY = re.compile(r"[ -]*(?P<key>[\w.-]+): +(?P<value>\S.*)")
_CLOSED_QUOTE = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+')\s*(?P<rest>.*)""")
# Left by copying from elsewhere. The parser often stumbles only some lines later.
_STRAYS = [
    (re.compile(r"^```", re.M), "this is a Markdown fence, not YAML; remove the lines with ```"),
    (re.compile(r"^//", re.M), "// does not start a comment here; use #"),
    (re.compile(r"^[ -]*+(?:[\w.-]++:)?\xa0", re.M), "this line has a no-break space; retype its spaces"),
]
_LONGEST_SHOWN = 80


def explain(error: "MarkedYAMLError", text: str) -> tuple[int, str]:
    """The line to blame, and the cause with a fix."""
    lines = text.rstrip("\n").split("\n")
    problem, context = error.problem or "", error.context or ""
    number = min(error.problem_mark.line + 1, len(lines)) if error.problem_mark else 1
    opened = min(error.context_mark.line + 1, len(lines)) if error.context_mark else number
    line = lines[number - 1]
    entry = _ENTRY.match(line)
    value = entry["value"] if entry else line.lstrip(" -")
    quote = hint_to_quote(text, number)

    if "nesting depth" in problem:
        return number, TOO_DEEP
    for stray, cause in _STRAYS:
        if found := stray.search("\n".join(lines[:number])):
            return text.count("\n", 0, found.start()) + 1, cause
    if "escape" in problem or "hexdecimal" in problem:
        return number, "inside double quotes a backslash starts an escape; use single quotes, or write \\\\"
    if "quoted scalar" in context:
        return opened, "a quote opens here and never closes; add the closing quote"
    if "flow" in context:
        if "${{" in line:
            return number, 'an expression inside {…} or […] needs quotes; quote it: "${{ … }}"'
        return (
            opened,
            f"{problem} in the {{…}} or […] that opens here; check commas and brackets, or quote text",
        )
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return number, "YAML does not allow a tab in indentation; indent with spaces"
    if "simple key" in context:
        return (
            opened,
            "expected `key: value`; put a space after the colon, and several lines of text below `key: |`",
        )
    if value[:1] in tuple("*&@`%!|>,") or (entry and value.startswith("- ")):
        return number, f"YAML gives a leading {value[0]!r} a meaning of its own; {quote}"
    closed = _CLOSED_QUOTE.match(value)
    if entry and ((closed and closed["rest"][:1] not in ("", "#")) or re.match(r"[\[{].*[]}] *[^]}\s#]", value)):
        return number, f"text goes on after the closing quote or bracket; {quote}"
    if entry and not closed and value[0] not in "[{" and re.search(r":(\s|$)", value.split(" #")[0]):
        return number, f"YAML reads ': ' inside unquoted text as a new key; {quote}"
    if "mapping values" in problem:
        return number, "a key cannot start here; check the indentation, or quote text that holds ': '"
    return number, f"this is not valid YAML ({problem}); line it up with the entries beside it, or quote text"


def hint_to_quote(text: str, number: int) -> str:
    """Shows the line with its value in quotes."""
    entry = _ENTRY.match("".join(text.split("\n")[number - 1 : number]))
    if entry is None or len(entry["value"]) > _LONGEST_SHOWN:
        return "quote the whole value, or write it below `key: |`"
    quoted = entry["value"].rstrip().replace("'", "''")
    return f"quote the whole value: {entry['key']}: '{quoted}'"
