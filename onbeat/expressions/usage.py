"""Collects which variables and steps a part of a file looks at."""

import ast
import warnings
from collections.abc import Collection
from functools import lru_cache

from onbeat.core.names import did_you_mean
from onbeat.core.places import Place
from onbeat.core.schemas import spell_path
from onbeat.expressions.syntax import OPEN, STATUS_FUNCTIONS, VARIABLES, BadExpression, Expression, shown, split

WITHOUT_ITEM = tuple(name for name in VARIABLES if name != "item")
_SEEN_BY_CODE = frozenset(VARIABLES) - {"secrets"}
_SEES_EVERYTHING = {"locals", "globals", "eval", "exec", "vars"}
_STEP_FIELDS = ("status", "output", "error")


class Usage:
    def __init__(self) -> None:
        self.variables: set[str] = set()
        # Each step named, with the place and line of text where it first was.
        self.steps: dict[str, tuple[Place, int | None]] = {}
        self.any_step = False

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
                self.note(part, place, allowed, line)
            line += (part if isinstance(part, str) else part.source).count("\n")
        return True

    def note(self, expression: Expression, place: Place, allowed: Collection[str], line: int = 1) -> None:
        for name, *keys in expression.paths:
            if name not in allowed:
                why = f"only {', '.join(allowed)} is known here"
                if "steps" in allowed:
                    why = "it exists only in the action, env and cwd of a step that has for_each"
                raise place.error(f"{shown(expression.source)} cannot use {name}: {why}", text_line=line)
            self.variables.add(str(name))
            if name != "steps":
                continue
            if not keys:
                self.any_step = True
                continue
            self.steps.setdefault(str(keys[0]), (place, line))
            if len(keys) > 1 and keys[1] not in _STEP_FIELDS:
                step = spell_path("steps", keys[:1])
                hint = did_you_mean(str(keys[1])[:100], _STEP_FIELDS)
                hint = hint or f" Did you mean {spell_path(step, ['output', keys[1]])}?"
                raise place.error(f"{step} has status, output and error, not {keys[1]!r}.{hint}", text_line=line)

    def scan_python(self, place: Place, source: str) -> None:
        try:
            variables, steps, any_step = _python_usage(source)
        except SyntaxError as error:
            hint = "" if place.block or place.line is None else "; write several lines below `code: |`"
            line = min(error.lineno or 1, source.rstrip().count("\n") + 1)
            raise place.error(f"Python syntax error: {error.msg}{hint}", text_line=line) from None
        except (RecursionError, MemoryError, ValueError):
            raise place.error("the Python source is nested too deeply; move it to a module") from None
        self.variables |= variables
        self.any_step |= any_step
        for step, line in steps:
            self.steps.setdefault(step, (place, line))


@lru_cache(maxsize=16)
def _python_usage(source: str) -> tuple[frozenset[str], list[tuple[str, int]], bool]:
    """The variables named, the steps read by a constant id, and whether others may be read."""
    body = _function_body(source)
    if not any(word in source for word in (*_SEEN_BY_CODE, *_SEES_EVERYTHING)) and source.isascii():
        return frozenset(), [], False
    names: set[str] = set()
    steps: list[tuple[str, int]] = []
    mentions = 0
    rebound = False
    for node in ast.walk(body):
        if isinstance(node, ast.Name):
            names.add(node.id)
            if node.id == "steps":
                mentions += 1
                rebound |= not isinstance(node.ctx, ast.Load)
        elif isinstance(node, ast.arg):
            rebound |= node.arg == "steps"
        elif isinstance(node, ast.Subscript | ast.Call) and (step := _constant_step(node)) is not None:
            steps.append((step, node.lineno))
    if rebound:  # `steps` may be the author's own variable
        steps = []
    if names & _SEES_EVERYTHING:
        return _SEEN_BY_CODE, steps, True
    return _SEEN_BY_CODE & names, steps, mentions > len(steps)


def _constant_step(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name("steps"), ast.Constant(str(step)), ast.Load()):
            return step
        case ast.Call(ast.Attribute(ast.Name("steps"), "get"), [ast.Constant(str(step)), *_]):
            return step
    return None


def _function_body(source: str) -> ast.Module:
    """Compiles the source as a worker will, as the body of an async function, but does not run it."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(source)
        wrapper = ast.parse(f"async def step({', '.join(_SEEN_BY_CODE)}): pass")
        function = wrapper.body[0]
        assert isinstance(function, ast.AsyncFunctionDef)
        function.body = body.body or function.body
        compile(wrapper, "<code>", "exec", dont_inherit=True)
    pending: list[ast.AST] = [body] if "yield" in source else []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            raise SyntaxError("a step cannot yield; return a list", ("<code>", node.lineno, 0, ""))
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))
    return body
