"""Fills in `${{ … }}`. A result is data: it is never rendered again, and never becomes shell text."""

from collections.abc import Mapping
from typing import Any

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid
from onbeat.core.values import as_text
from onbeat.expressions.budget import ITEM, Budget, weight
from onbeat.expressions.expression import OPEN, BadExpression, Expression
from onbeat.expressions.syntax import parse, sole_expression, split


def render(value: Any, variables: Mapping[str, Any]) -> Any:
    """`value` with every expression in it filled in. Text that is one expression keeps its type."""
    return Rendering(variables).deep(value)


def render_text(text: str, variables: Mapping[str, Any]) -> str:
    return Rendering(variables).text(text)


def holds(condition: str, variables: Mapping[str, Any], *, failed: bool) -> bool:
    """Whether a condition, as `check_condition` returned it, is true."""
    return bool(Rendering(variables, failed).value(parse(condition)))


def check_condition(text: str) -> str:
    """The expression of a condition, without the braces that it may have."""
    text = text.strip()
    if OPEN not in text:
        return parse(text).source
    expression = sole_expression(text)
    if expression is None:
        raise BadExpression("a condition is one expression; put one ${{ … }} around all of it, or none at all")
    return expression.source


def without_nul(text: str, what: str) -> str:
    if "\0" in text:
        raise Invalid(f"{what} holds a NUL character, which cannot be passed on; use stdin or a body for such data")
    return text


class Rendering:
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
        return self.join(split(text)) if OPEN in text else text

    def join(self, parts: list[str | Expression]) -> str:
        return "".join([part if isinstance(part, str) else as_text(self.value(part)) for part in parts])

    def deep(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            check_allowance(ITEM * len(value))
        if isinstance(value, dict):
            return {key: self.deep(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.deep(member) for member in value]
        if not isinstance(value, str) or OPEN not in value:
            return value
        parts = split(value)
        return self.value(parts[0]) if len(parts) == 1 and isinstance(parts[0], Expression) else self.join(parts)
