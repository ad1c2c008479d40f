"""Collects which variables and steps a part of a file looks at."""

from collections.abc import Collection

from onbeat.core.faults import on_its_own
from onbeat.core.names import did_you_mean
from onbeat.core.places import Place
from onbeat.core.schemas import spell_path
from onbeat.expressions.expression import (
    OPEN,
    OUTPUT,
    STATUS_FUNCTIONS,
    TIME_FILTERS,
    VARIABLES,
    ZONE,
    BadExpression,
    Expression,
    shown,
)
from onbeat.expressions.syntax import split

WITHOUT_ITEM = tuple(name for name in VARIABLES if name != "item")
AT_ADMISSION = ("input", "vars")  # for the keys of groups and throttles
_STEP_FIELDS = ("status", "output", "error", "artifacts")


def first_expression(text: str) -> tuple[int, list[str | Expression]]:
    """The number of the first line that holds an expression, and that line's parts if it can be read."""
    number, line = next((n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if OPEN in line)
    try:
        return number, split(line)
    except BadExpression:
        return number, []


class Usage:
    def __init__(self) -> None:
        self.variables: set[str] = set()
        # Each step named, with the place and line of text where it first was.
        self.steps: dict[str, tuple[Place, int | None]] = {}
        self.any_step = False
        self.expressions: list[tuple[Expression, Place, int]] = []
        # What has to do with files: the steps whose artifacts it names, and what may reach some without naming them.
        self.artifacts: dict[str, tuple[Place, int | None]] = {}
        self.whole_steps: set[str] = set()
        self.any_artifacts = self.run_dir = False
        self.named_run_dir: Place | None = None

    def scan(self, place: Place, allowed: Collection[str]) -> bool:
        """Check and note every expression under `place`. Returns whether there is one."""
        content = place.content
        if isinstance(content, dict):
            for key, member in content.items():
                if OPEN in key:
                    raise member.error("a key cannot hold an expression; make the whole map one expression")
            content = list(content.values())
        if isinstance(content, list):
            return sum(self.scan(member, allowed) for member in content) > 0
        if OPEN not in content:
            return False
        try:
            parts = split(content)
        except BadExpression as error:
            raise place.error(error.message, text_line=error.text_line) from None
        line = 1
        for part in parts:
            if isinstance(part, Expression):
                if called := part.functions.intersection(STATUS_FUNCTIONS):
                    raise place.error(f"{min(called)}() works only in `if`", text_line=line)
                with on_its_own:
                    self.note(part, place, allowed, line)
            line += (part if isinstance(part, str) else part.source).count("\n")
        return True

    def note(self, expression: Expression, place: Place, allowed: Collection[str], line: int = 1) -> None:
        self.expressions.append((expression, place, line))
        if expression.functions & TIME_FILTERS:
            self.variables.add(ZONE)
        for name, *keys in expression.paths:
            if name not in allowed:
                why = f"only {', '.join(allowed)} can be used here"
                if name == OUTPUT:
                    why = "it exists only in the `until` of a poll; write steps.ID.output"
                elif "steps" in allowed:
                    why = "it exists only in the action, env and cwd of a step that has for_each"
                raise place.error(f"{shown(expression.source)} cannot use {name}: {why}", text_line=line)
            self.variables.add(str(name))
            if name == "run" and keys[:1] in ([], ["dir"]):
                self.run_dir, self.named_run_dir = True, place if keys else self.named_run_dir
            if name != "steps":
                continue
            if not keys:
                self.any_step = self.any_artifacts = True
                continue
            self.steps.setdefault(str(keys[0]), (place, line))
            if len(keys) == 1:
                self.whole_steps.add(str(keys[0]))
            elif keys[1] == "artifacts":
                self.artifacts.setdefault(str(keys[0]), (place, line))
            elif keys[1] not in _STEP_FIELDS:
                step = spell_path("steps", keys[:1])
                hint = did_you_mean(str(keys[1]), _STEP_FIELDS)
                hint = hint or f" Did you mean {spell_path(step, ['output', keys[1]])}?"
                raise place.error(
                    f"{step} has status, output, error and artifacts, not {keys[1]!r}.{hint}", text_line=line
                )
