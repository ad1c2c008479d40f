"""Finds the expressions in text, and learns what each looks at without running it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from onbeat.core.allowance import check_allowance
from onbeat.expressions.expression import OPEN, STRING, VARIABLES, BadExpression, Expression

MAX_EXPRESSION = 10_000
_SHORT_TEXT = 500

_BRACE_OR_STRING = re.compile(STRING + r"""|[{}"']""", re.DOTALL)
_PATH_PART = re.compile(r"""\.([A-Za-z_]\w*)|\[(0|[1-9]\d{0,8})]|\['([\w.-]+)']|\["([\w.-]+)"]""", re.ASCII)
# Not possessive: with groups inside such a repeat, Python 3.11 raises SystemError on `a[0]['b']`.
_PATH = re.compile(f"({'|'.join(VARIABLES)})(?:{_PATH_PART.pattern})*", re.ASCII)


@lru_cache(maxsize=4096)
def parse(source: str) -> Expression:
    if not source:
        raise BadExpression("an expression is empty; write one such as ${{ input.name }}")
    if len(source) > MAX_EXPRESSION:
        raise BadExpression(f"an expression is longer than {MAX_EXPRESSION:,} characters; use a code step")
    if plain := _PATH.fullmatch(source):
        parts = _PATH_PART.findall(source)
        keys = (int(index) if index else name or single or double for name, index, single, double in parts)
        return Expression(source, ((plain[1], *keys),))
    from onbeat.expressions.jinja_syntax import analyse

    return analyse(source)


def split(text: str) -> list[str | Expression]:
    """The literal stretches and the expressions of `text`, in order. No stretch is empty."""
    return list(_split_short(text)) if len(text) <= _SHORT_TEXT else _split(text)


def _split(text: str) -> list[str | Expression]:
    parts: list[str | Expression] = []
    done = 0
    while (start := text.find(OPEN, done)) >= 0:
        check_allowance()
        if start > done:
            parts.append(text[done:start])
        try:
            end = _closing_braces(text, start + len(OPEN))
            parts.append(parse(text[start + len(OPEN) : end].strip()))
        except BadExpression as error:
            error.text_line += text.count("\n", 0, start)
            raise
        done = end + 2
    if done < len(text):
        parts.append(text[done:])
    return parts


_split_short = lru_cache(maxsize=1024)(_split)  # each item of a for_each has the same texts


def sole_expression(text: str) -> Expression | None:
    """The expression that is the whole of `text`, if there is one."""
    parts = split(text)
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Expression) else None


def has_expression(value: Any) -> bool:
    if isinstance(value, str):
        return OPEN in value
    if isinstance(value, dict):
        return any(map(has_expression, value.values()))
    return isinstance(value, list) and any(map(has_expression, value))


def texts_with_expressions(value: Any) -> Iterator[str]:
    members = [value]
    for member in members:
        check_allowance()
        if isinstance(member, dict | list | tuple):
            members += member.values() if isinstance(member, dict) else member
        elif isinstance(member, str) and OPEN in member:
            yield member


def expressions_in(value: Any) -> Iterator[Expression]:
    return (part for text in texts_with_expressions(value) for part in split(text) if isinstance(part, Expression))


def _closing_braces(text: str, start: int) -> int:
    depth = 0
    for token in _BRACE_OR_STRING.finditer(text, start):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
        elif token[0] == "}" and text.startswith("}}", token.start()):
            return token.start()
        elif token[0] in ("'", '"'):
            raise BadExpression(f"a quote in the expression {text[start - 3 : start + 60]!r} never closes")
    raise BadExpression(
        f"the expression {text[start - 3 : start + 60]!r} has no closing }}}}; add it, "
        "or quote the whole value if it holds ' #'"
    )
