"""A step that runs Python source."""

import ast
import warnings
from functools import lru_cache

from onbeat.core.places import Place
from onbeat.core.values import to_json
from onbeat.expressions.expression import OPEN, Expression
from onbeat.expressions.rendering import Rendering
from onbeat.expressions.usage import Usage, first_expression
from onbeat.nodes.python.source_usage import usage_of
from onbeat.nodes.python.worker.wire import VARIABLES
from onbeat.workflows.kinds.base import FILLED, BuiltinKind, Config, config_schema


class CodeKind(BuiltinKind):
    starts_process = True
    name = short_form = "code"
    main_key = "source"
    schema = config_schema(["source"], source=FILLED)
    text_keys = ("source",)

    def check_code(self, config: Config, place: Place) -> None:
        source = config.get("source")
        if isinstance(source, str) and OPEN in source:
            line, parts = first_expression(source)
            raise place.at("source").error(_rewritten(parts), text_line=line)

    def note_usage(self, config: Config, place: Place, usage: Usage) -> None:
        source, place = config["source"], place.at("source")
        try:
            _check_syntax(source)
        except SyntaxError as error:
            hint = "" if place.block or place.line is None else "; write several lines below `code: |`"
            line = min(error.lineno or 1, source.rstrip().count("\n") + 1)
            raise place.error(f"Python syntax error: {error.msg}{hint}", text_line=line) from None
        except (RecursionError, MemoryError, ValueError):
            raise place.error("the Python source is nested too deeply; move it to a module") from None
        found = usage_of(source)
        usage.variables |= found.variables
        usage.any_step |= found.any_step
        usage.any_artifacts |= found.artifacts
        usage.run_dir |= found.run_dir
        for step, line in found.steps:
            usage.steps.setdefault(step, (place, line))

    def render(self, config: Config, rendering: Rendering) -> Config:
        return config


def _rewritten(parts: list[str | Expression]) -> str:
    path = next((part.paths[0] for part in parts if isinstance(part, Expression) and part.paths), ("input", "name"))
    if path[0] in ("secrets", "vars"):
        name = path[-1] if len(path) > 1 else "NAME"
        fix = f'add `env: {{{name}: "{OPEN} {path[0]}.{name} }}}}"}}` and read os.environ["{name}"]'
    else:
        fix = f"use the variable itself: {path[0]}" + "".join(f"[{to_json(key)}]" for key in path[1:])
    return f"an expression inside Python source would run data as code; {fix}"


@lru_cache(maxsize=16)
def _check_syntax(source: str) -> None:
    """Compiles the source as a worker will, inside an async function, but does not run it."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
        wrapper = ast.parse(f"async def step({', '.join(VARIABLES)}): pass")
        function = wrapper.body[0]
        assert isinstance(function, ast.AsyncFunctionDef)
        function.body = module.body or function.body
        compile(wrapper, "<code>", "exec", dont_inherit=True)
    pending: list[ast.AST] = [module] if "yield" in source else []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            raise SyntaxError("a step cannot yield; return a list", ("<code>", node.lineno, 0, ""))
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))
