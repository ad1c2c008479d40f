"""Making a function of a step's source, and JSON or a message of how a function ended."""

from __future__ import annotations

import ast
import json
import os
from functools import lru_cache
from types import CodeType
from typing import Any

from onbeat.core.cut_off import CUT_OFF, partial_outputs
from onbeat.core.errors import OnbeatError
from onbeat.core.limits import MAX_BYTES, MAX_NESTING
from onbeat.nodes.python.worker.modules import standard_module
from onbeat.nodes.python.worker.wire import VARIABLES
from onbeat.sdk.app import locate
from onbeat.sdk.plain_values import plain, simplified

STEP_FILE = "<code>"
_OWN_FOLDER = os.path.dirname(__file__) + os.sep


class _PartlyCutOff(dict[str, Any]):
    """An output that explains, instead of giving nothing, when asked for a value that it left out."""

    def __missing__(self, key: str) -> Any:
        self.get(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self and key in self[CUT_OFF]:
            raise LookupError(self[CUT_OFF][key])
        return super().get(key, default)


_decode = json.JSONDecoder().raw_decode


def decode_request(line: str) -> Any:
    return _decode(line)[0]


def guarded(values: list[Any]) -> list[Any]:
    """A code step's variables, in which outputs explain the values that they left out."""
    variables = dict(zip(VARIABLES, values))  # noqa: B905
    for holder, key in partial_outputs(variables):
        holder[key] = _PartlyCutOff(holder[key])
    return list(variables.values())


@lru_cache(maxsize=1024)
def compiled(source: str) -> CodeType:
    """The source becomes a function's body as a tree, which keeps its line numbers and its strings."""
    statements = compile(source, STEP_FILE, "exec", ast.PyCF_ONLY_AST, dont_inherit=True).body  # type: ignore[attr-defined]

    def under(keyword: str, global_names: set[str]) -> CodeType:
        parameters = [f"_{name}" if name in global_names else name for name in VARIABLES]
        first = f"global {', '.join(global_names)}" if global_names else "pass"
        tree: Any = compile(f"{keyword} step({', '.join(parameters)}): {first}", STEP_FILE, "exec", ast.PyCF_ONLY_AST)
        tree.body[0].body += statements
        return _inner(compile(tree, STEP_FILE, "exec", dont_inherit=True))[0]

    try:
        code = under(keyword := "def", set())
    except SyntaxError:
        code = under(keyword := "async def", set())
    return under(keyword, _global_names(statements)) if _inner(code) else code


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _global_names(statements: list[ast.AST]) -> set[str]:
    """As in a script: its functions and classes, which pickle finds by name, and what these declare `global`."""
    names, local = set(), set()
    pending = [(statement, True) for statement in statements]
    while pending:
        node, is_outermost = pending.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            if is_outermost:
                names.add(node.name)
            is_outermost = False
        elif isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Nonlocal):
            local.update(node.names)
        elif is_outermost and isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            local.add(node.target.id)  # a function cannot annotate a global
        pending += [(child, is_outermost) for child in ast.iter_child_nodes(node)]
    return names - local


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=simplified).encode


_SCALARS = frozenset({int, float, bool, type(None)})


def _refuse_if_huge(value: Any) -> None:
    """The encoder cannot be stopped, and a value whose parts are shared may be tiny in memory but endless as JSON."""
    level, room = [value], MAX_BYTES
    for _ in range(MAX_NESTING + 2):
        below: list[Any] = []
        for member in level:
            kind = type(member)
            if kind in _SCALARS:
                continue
            if kind is str:
                room -= len(member)
            elif isinstance(member, dict):
                below += member
                below += member.values()
            elif isinstance(member, (list, tuple, set, frozenset)):
                below += member
            else:
                below += [getattr(member, name, None) for name in getattr(kind, "__dataclass_fields__", ())]
            if len(below) > room:  # each member takes a byte at least
                raise OnbeatError("the returned value is too large; the limit is 1 MiB")
        if not below:
            return
        level, room = below, room - len(below)
    raise RecursionError


def encode_result(value: Any, *, is_typed: bool) -> bytes:
    """A typed result, as a signal has, can be converted back, so it may hold more."""
    if value is None:
        return b"null"
    try:
        if type(value) in (int, float) and -1e300 < value < 1e300:
            return repr(value).encode()
        if type(value) not in _SCALARS:
            _refuse_if_huge(value)
        try:
            encoded = _encode(value).encode()
        except TypeError:  # the encoder alone is quicker, but knows no sets, and few kinds of key
            if not is_typed:
                raise
            encoded = _encode(plain(value)).encode()
    except RecursionError:
        raise OnbeatError(f"the returned value is nested deeper than the limit of {MAX_NESTING} levels") from None
    except (TypeError, ValueError) as error:
        cause = "it holds NaN or an infinity" if "Out of range float" in str(error) else error
        raise OnbeatError(f"the returned value is not JSON: {cause}") from None
    if len(encoded) > MAX_BYTES:
        raise OnbeatError(f"the returned value is {len(encoded):,} bytes; the limit is 1 MiB")
    return encoded


def explain(error: BaseException, file: str, source: str | None) -> tuple[str, str]:
    """A message that ends with the line in `file`, and a traceback without the worker's own frames."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename != file:
        trace = trace.tb_next
    if trace is None and isinstance(error, OnbeatError):
        return error.message, ""
    kept = trace
    while kept and kept.tb_next:
        if kept.tb_next.tb_frame.f_code.co_filename.startswith((_OWN_FOLDER, "<frozen importlib")):
            kept.tb_next = kept.tb_next.tb_next
        else:
            kept = kept.tb_next
    traceback = standard_module("traceback")
    if source is not None:
        standard_module("linecache").cache[file] = len(source), None, source.splitlines(True), file
    message, line = locate(error, file)
    details = "".join(traceback.format_exception(type(error), error, trace))
    return message + (f" (line {line})" if line else ""), details
