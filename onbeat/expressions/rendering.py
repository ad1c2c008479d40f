"""Fills in `${{ … }}`. A result is data: it is never rendered again, and never becomes shell text."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from onbeat.core.errors import Invalid
from onbeat.core.values import as_text
from onbeat.expressions.budget import Budget, weight
from onbeat.expressions.syntax import OPEN, BadExpression, Expression, parse, sole_expression, split
from onbeat.nodes.kinds import BUILTIN_KINDS, check_config
from onbeat.workflows.graph import Step

# Config of the built-in kinds that is text, whatever the type of the expression in it.
_TEXT_FIELDS = {"shell", "stdin", "method", "body", "duration", "until", "name"}
_SHAPED_FIELDS = ("headers", "query", "expect_status", "input")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def render(value: Any, variables: Mapping[str, Any]) -> Any:
    """`value` with every expression in it filled in. Text that is one expression keeps its type."""
    return _Rendering(variables).deep(value)


def render_text(text: str, variables: Mapping[str, Any]) -> str:
    return _Rendering(variables).text(text)


def holds(condition: str, variables: Mapping[str, Any], *, failed: bool) -> bool:
    """Whether a condition, as `check_condition` returned it, is true."""
    return bool(_Rendering(variables, failed).value(parse(condition)))


def check_condition(text: str) -> str:
    """The expression of a condition, without the braces that it may have."""
    text = text.strip()
    if OPEN not in text:
        return parse(text).source
    expression = sole_expression(text)
    if expression is None:
        raise BadExpression("a condition is one expression; put one ${{ … }} around all of it, or none at all")
    return expression.source


def render_step(step: Step, variables: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str], str | None]:
    """The step's config, environment and folder."""
    rendering = _Rendering(variables)
    env = {name: _without_nul(rendering.text(value), f"env {name}") for name, value in step.env.items()}
    cwd = None if step.cwd is None else _without_nul(rendering.text(step.cwd), "cwd")
    if cwd == "":
        raise Invalid(f"cwd is empty after filling in {step.cwd}; give it a default")
    if step.kind in ("script", "code"):
        return step.config, env, cwd
    if step.kind not in BUILTIN_KINDS:
        return rendering.deep(step.config), env, cwd
    config = {key: rendering.builtin_field(key, value) for key, value in step.config.items()}
    # Loading checked everything but the values whose type only an expression decides.
    if any(isinstance(step.config.get(key), str) for key in _SHAPED_FIELDS):
        check_config(BUILTIN_KINDS[step.kind], {key: v for key, v in config.items() if v is not None})
    return config, env, cwd


def check_header(name: str, value: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise Invalid(f"{name[:60]!r} is not a valid header name; use letters, digits and '-'")
    if "\n" in value or "\r" in value:
        raise Invalid(f"the header {name} holds a line break, which is not allowed; remove it, or add | trim")
    return _without_nul(value, f"the header {name}")


def _without_nul(text: str, what: str) -> str:
    if "\0" in text:
        raise Invalid(f"{what} holds a NUL character, which cannot be passed on; use stdin or a body for such data")
    return text


class _Rendering:
    """The expressions of one value or step, which share one budget."""

    def __init__(self, variables: Mapping[str, Any], failed: bool | None = None) -> None:
        self.variables = variables
        self.failed = failed
        self.budget = Budget()

    def value(self, expression: Expression) -> Any:
        value = self._look_up(expression)
        if self.failed is None:
            self.budget.spend(len(value) if isinstance(value, str) else weight(value))
        return value

    def _look_up(self, expression: Expression) -> Any:
        if expression.tree is None:
            found: Any = self.variables
            try:
                for key in expression.paths[0]:
                    found = found[key]
            except (LookupError, TypeError):
                pass  # the full evaluator words the error
            else:
                if found is None or isinstance(found, str | int | float | dict | list):
                    return found
        from onbeat.expressions.evaluate import evaluate

        return evaluate(expression, self.variables, self.budget, self.failed)

    def text(self, text: str) -> str:
        return self._join(split(text)) if OPEN in text else text

    def _join(self, parts: list[str | Expression]) -> str:
        return "".join([part if isinstance(part, str) else as_text(self.value(part)) for part in parts])

    def deep(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.deep(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.deep(member) for member in value]
        if not isinstance(value, str) or OPEN not in value:
            return value
        parts = split(value)
        return self.value(parts[0]) if len(parts) == 1 and isinstance(parts[0], Expression) else self._join(parts)

    def builtin_field(self, key: str, value: Any) -> Any:
        if key == "run":
            return value if isinstance(value, str) else [_without_nul(self.text(arg), "run") for arg in value]
        if key == "url":
            return self._url(value)
        if key in _TEXT_FIELDS:
            return self.text(value)
        rendered = self.deep(value)
        if key == "headers" and isinstance(rendered, dict):
            return {name: check_header(name, as_text(member)) for name, member in rendered.items()}
        return rendered

    def _url(self, template: str) -> str:
        url = marked = ""  # `marked` has NUL for each dot that an expression gave
        for index, part in enumerate(split(template)):
            text = self._join([part])
            is_encoded = index > 0 and isinstance(part, Expression)
            if is_encoded:
                text = quote(text, safe="")
            url += text
            marked += text.replace(".", "\0") if is_encoded else text
        # Encoding leaves dots alone, and clients resolve a segment of `..` by going up the path.
        if re.match(r"[^?#]*/(?:\0[.\0]?|\.\0)(?:[/?#]|$)", marked):
            raise Invalid("an expression put '.' or '..' in the URL's path, which would lead somewhere else")
        return url
