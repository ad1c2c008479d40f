"""What the source of a code step can read of its variables. No more is loaded for it, or sent to it."""

import ast
import warnings
from functools import lru_cache
from typing import NamedTuple

from onbeat.nodes.python.worker.wire import VARIABLES

_SEES_EVERYTHING = {"locals", "globals", "eval", "exec", "vars"}


class SourceUsage(NamedTuple):
    variables: frozenset[str] = frozenset()
    steps: tuple[tuple[str, int], ...] = ()  # those read by a constant id, each with its line
    any_step: bool = False  # others may be read too
    input_keys: frozenset[str] | None = None  # None if any may be read
    artifacts: bool = False  # those of the steps may be read
    run_dir: bool = False


@lru_cache(maxsize=1024)
def usage_of(source: str) -> SourceUsage:
    if not any(word in source for word in (*VARIABLES, *_SEES_EVERYTHING)) and source.isascii():
        return SourceUsage()
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # whoever compiles it says so
        return SourceUsage(frozenset(VARIABLES), any_step=True)
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    steps, any_step = _constant_keys("steps", nodes)
    if names & _SEES_EVERYTHING:
        return SourceUsage(frozenset(VARIABLES), steps, any_step=True, artifacts=True, run_dir=True)
    keys, any_key = _constant_keys("input", nodes)
    input_keys = None if any_key else frozenset(key for key, _ in keys)
    run_keys, any_of_run = _constant_keys("run", nodes)
    is_own_run = any(isinstance(node, ast.alias | ast.FunctionDef) and node.name == "run" for node in nodes)
    run_dir = (any_of_run and not is_own_run) or any(key == "dir" for key, _ in run_keys)
    variables = frozenset(names.intersection(VARIABLES))
    return SourceUsage(variables, steps, any_step, input_keys, _may_read_artifacts(nodes), run_dir)


def _may_read_artifacts(nodes: list[ast.AST]) -> bool:
    """Unless each use of `steps` goes straight on to another field of one."""
    unexplained = 0
    for node in nodes:
        match node:
            case ast.Name("steps"):
                unexplained += 1
            case ast.Subscript(ast.Subscript(ast.Name("steps")), ast.Constant("output" | "status" | "error")):
                unexplained -= 1
    return unexplained > 0


def _constant_keys(variable: str, nodes: list[ast.AST]) -> tuple[tuple[tuple[str, int], ...], bool]:
    """The keys read from it by a constant, each with its line, and whether it is used in any other way."""
    keys: list[tuple[str, int]] = []
    mentions, is_rebound = 0, False
    for node in nodes:
        match node:
            case ast.Name(name, context) if name == variable:
                mentions += 1
                is_rebound |= not isinstance(context, ast.Load)
            case ast.arg(name) if name == variable:
                is_rebound = True
            case ast.Subscript(ast.Name(name), ast.Constant(str(key)), ast.Load()) | ast.Call(
                ast.Attribute(ast.Name(name), "get"), [ast.Constant(str(key)), *_]
            ) if name == variable:
                keys.append((key, node.lineno))
    if is_rebound:  # it may be the author's own variable
        keys = []
    return tuple(keys), mentions > len(keys)
