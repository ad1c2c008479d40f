"""Parses an expression with Jinja, and refuses names that cannot work."""

import math
import re
from collections.abc import Collection

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from onbeat.core.limits import MAX_NESTING
from onbeat.core.names import did_you_mean
from onbeat.expressions.expression import (
    OUTPUT,
    STATUS_FUNCTIONS,
    TIME_FILTERS,
    VARIABLES,
    BadExpression,
    Expression,
    Path,
    shown,
    without_strings,
)
from onbeat.expressions.operations import FILTERS, METHODS, TESTS

_ENVIRONMENT = Environment()
_FUNCTIONS = (*STATUS_FUNCTIONS, "range", "dict")
_DASHED_STEP = re.compile(r"(?<![\w.])(steps)\.(\w+(?:-\w+)+)")
_DASHED_KEY = re.compile(r"\b(\w+)\.(\w+(?:-\w+)+)")
_OTHER_LANGUAGES = {"&&": "and", "||": "or", "===": "==", "!": "not", "=": "==", "?": "`a if test else b`"}
_FOREIGN = re.compile(r"&&|\|\||===|!(?!=)|(?<![=!<>])=(?!=)|\?")
_POWER_OF_POWER = re.compile(r"\*\*\s*[\w.]+\s*\*\*")
_NAME_HINTS = {
    "env": " Read environment variables in the step itself, as $NAME.",
    "needs": " Did you mean 'steps'?",
    "params": " Did you mean 'input'?",
    "len": " Write value | length.",
    "str": " Write value | string.",
    "int": " Write value | int.",
    "contains": " Write `part in whole`.",
}


def analyse(source: str) -> Expression:
    if dashed := _DASHED_STEP.search(without_strings(source)):
        raise _use_brackets(source, dashed)
    if _POWER_OF_POWER.search(without_strings(source)):  # Jinja and Python group it in opposite ways
        raise BadExpression(f"a ** b ** c is ambiguous in {shown(source)}; add parentheses")
    tree = syntax_tree(source)
    paths: list[Path] = []
    functions: set[str] = set()
    pending: list[tuple[nodes.Node, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_NESTING:
            raise _too_deep(source)
        children = list(node.iter_child_nodes())
        if (path := _path_of(node)) is not None:
            if path != ("null",):
                if path[0] != OUTPUT:
                    _check_known(source, "name", str(path[0]), VARIABLES)
                paths.append(path)
            children = children[1:] if isinstance(node, nodes.Call) else []
        elif isinstance(node, nodes.Call):
            if isinstance(node.node, nodes.Name):
                _check_known(source, "function", node.node.name, _FUNCTIONS)
                functions.add(node.node.name)
                del children[0]
            elif isinstance(node.node, nodes.Getattr):
                _check_known(source, "method", node.node.attr, set().union(*METHODS.values()))
                children[0] = node.node.node
            else:
                raise BadExpression(f"{shown(source)} calls something that is not a function or a method")
        elif isinstance(node, nodes.Filter):
            _check_known(source, "filter", node.name, FILTERS)
            functions |= _time_filters(node)
        elif isinstance(node, nodes.Test):
            _check_known(source, "test", node.name, TESTS)
        elif isinstance(node, nodes.Const) and isinstance(node.value, float) and math.isinf(node.value):
            raise BadExpression(f"{shown(source)} holds a number that is too large")
        pending.extend((child, depth + 1) for child in reversed(children))
    return Expression(source, tuple(paths), frozenset(functions), tree)


def syntax_tree(source: str) -> nodes.Expr:
    try:
        parser = Parser(_ENVIRONMENT, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos or parser.stream.current.type == "variable_end":
            parser.fail(f"unexpected {str(parser.stream.current.value)[:40]!r}")
        for constant in tree.find_all(nodes.Const):
            str(constant.value).encode()  # an escape may have made half a surrogate pair
    except RecursionError:
        raise _too_deep(source) from None
    except (TemplateSyntaxError, ValueError, SyntaxError) as error:
        cause = str(getattr(error, "message", error)).replace("end of template", "end of expression")
        used = _FOREIGN.findall(without_strings(source))
        foreign = next((token for token in used if f"'{token[0]}'" in cause or token == "||"), None)
        hint = f"; write {_OTHER_LANGUAGES[foreign]} in place of {foreign}" if foreign else ""
        raise BadExpression(f"syntax error in {shown(source)}: {cause[:200].rstrip('.')}{hint}") from None
    return tree


def _time_filters(node: nodes.Filter) -> frozenset[str]:
    """`map` applies the filter that its first argument names."""
    if node.name != "map" or not node.args:
        return TIME_FILTERS & {node.name}
    return TIME_FILTERS & {node.args[0].value} if isinstance(node.args[0], nodes.Const) else TIME_FILTERS


def _path_of(node: nodes.Node) -> Path | None:
    """The variable and keys of `a.b["c"].get("d")`, or None for anything less plain."""
    keys: list[str | int] = []
    match node:
        case nodes.Call(node=nodes.Getattr(node=owner, attr="get"), args=[nodes.Const(value=str(key)), *_]):
            keys.append(key)
            node = owner
    while True:
        match node:
            case nodes.Name(name=name):
                return (name, *reversed(keys))
            case nodes.Getattr(node=node, attr=key) | nodes.Getitem(node=node, arg=nodes.Const(value=key)):
                keys.append(key)
            case _:
                return None


def _check_known(source: str, what: str, name: str, known: Collection[str]) -> None:
    if name in known:
        return
    if what == "name":
        if name in STATUS_FUNCTIONS:
            raise BadExpression(f"{name} is a function in {shown(source)}; write {name}()")
        for dashed in _DASHED_KEY.finditer(without_strings(source)):
            if name in dashed[2].split("-")[1:]:
                raise _use_brackets(source, dashed)
    hint = (_NAME_HINTS.get(name) if what in ("name", "function") else "") or did_you_mean(name, known)
    if not hint and what in ("name", "function"):
        hint = f" Use {', '.join(known)}; put text in quotes."
    raise BadExpression(f"unknown {what} {name[:60]!r} in {shown(source)}.{hint}")


def _use_brackets(source: str, dashed: re.Match[str]) -> BadExpression:
    return BadExpression(f"'-' subtracts in {shown(source)}; use brackets: {dashed[1]}[\"{dashed[2]}\"]")


def _too_deep(source: str) -> BadExpression:
    return BadExpression(f"{shown(source)} is nested too deeply; use a code step")
