"""Walks Jinja's syntax tree. Jinja's compiler is not used: it would run `9**9**9` while folding constants."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import TemplateError, nodes

from onbeat.core.errors import Invalid
from onbeat.core.schemas import spell_path
from onbeat.core.values import as_text, from_json, lenient_json
from onbeat.expressions.budget import ITEM, Budget
from onbeat.expressions.expression import Expression, shown
from onbeat.expressions.jinja_syntax import syntax_tree
from onbeat.expressions.sandbox import Sandbox, defined

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda member, whole: member in whole,
    "notin": lambda member, whole: member not in whole,
}
_FAULTS_OF_DATA = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TemplateError,
    TypeError,
    ValueError,
)


def evaluate(expression: Expression, variables: Mapping[str, Any], budget: Budget, failed: bool | None) -> Any:
    """The expression's value as plain JSON data. `failed` is None outside conditions."""
    tree = expression.tree or syntax_tree(expression.source)
    try:
        with budget:
            value = _Walk(variables, budget, failed).need(tree)
            return from_json(lenient_json(value))
    except Invalid as error:
        raise Invalid(f"in {shown(expression.source)}: {error.message}") from None
    except _FAULTS_OF_DATA as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise Invalid(f"in {shown(expression.source)}: {cause.replace('NoneType', 'null')}") from None


class _Walk:
    def __init__(self, variables: Mapping[str, Any], budget: Budget, failed: bool | None) -> None:
        self.variables = variables
        self.budget = budget
        self.failed = failed
        self.sandbox = Sandbox(budget, variables)

    def need(self, node: nodes.Node) -> Any:
        return defined(self.visit(node))

    def visit(self, node: nodes.Node) -> Any:
        """The node's value, which may be undefined."""
        self.budget.check_time()
        match node:
            case nodes.Const():
                return node.value
            case nodes.Name():
                return self._variable(node.name)
            case nodes.Getattr():
                return self.sandbox.read(self.visit(node.node), node.attr, _spell(node.node))
            case nodes.Getitem(arg=nodes.Slice() as cut):
                bounds = (None if part is None else self.need(part) for part in (cut.start, cut.stop, cut.step))
                return self.sandbox.made(self.need(node.node)[slice(*bounds)])
            case nodes.Getitem():
                return self.sandbox.read(self.visit(node.node), self.need(node.arg), _spell(node.node))
            case nodes.Compare():
                return self._compare(node)
            case nodes.And():
                return self.need(node.left) and self.visit(node.right)
            case nodes.Or():
                return self.need(node.left) or self.visit(node.right)
            case nodes.Not():
                return not self.need(node.node)
            case nodes.BinExpr():
                return self.sandbox.operate(node.operator, self.need(node.left), self.need(node.right))
            case nodes.Neg():
                return -self.need(node.node)
            case nodes.Pos():
                return +self.need(node.node)
            case nodes.CondExpr():
                chosen = node.expr1 if self.need(node.test) else node.expr2
                return None if chosen is None else self.visit(chosen)
            case nodes.Concat():
                return "".join(map(as_text, self._members(node.nodes)))
            case nodes.List():
                return self._members(node.items)
            case nodes.Tuple():
                return tuple(self._members(node.items))
            case nodes.Dict():
                keys = map(as_text, self._members([pair.key for pair in node.items]))
                return dict(zip(keys, self._members([pair.value for pair in node.items]), strict=True))
            case nodes.Filter(node=nodes.Expr() as subject):
                return self.sandbox.call_filter(node.name, self.visit(subject), *self._arguments(node))
            case nodes.Test():
                return self.sandbox.call_test(node.name, self.visit(node.node), *self._arguments(node))
            case nodes.Call(node=nodes.Getattr() as method):
                return self.sandbox.call_method(self.need(method.node), method.attr, *self._arguments(node))
            case nodes.Call(node=nodes.Name(name=name)):
                return self._function(name, *self._arguments(node))
        raise Invalid("this syntax is not supported")

    def _variable(self, name: str) -> Any:
        if name == "null":
            return None
        if name not in self.variables:
            raise Invalid(f"{name} is not available here")
        return self.variables[name]

    def _members(self, members: list[nodes.Expr]) -> list[Any]:
        return [self.sandbox.made(self.need(member)) for member in members]

    def _compare(self, node: nodes.Compare) -> bool:
        left = self.need(node.expr)
        for operand in node.ops:
            right = self.need(operand.expr)
            if operand.op in ("in", "notin") and isinstance(right, Mapping) and left not in right:
                self.sandbox.refuse_if_cut_off(right, left)
            if not _COMPARISONS[operand.op](left, right):
                return False
            left = right
        return True

    def _arguments(self, call: nodes.Call | nodes.Filter | nodes.Test) -> tuple[list[Any], dict[str, Any]]:
        if call.dyn_args or call.dyn_kwargs:
            raise Invalid("*args and **kwargs are not supported; write the arguments out")
        if isinstance(call, nodes.Filter) and call.name in ("default", "d"):
            # So that `a | default(b) | default(c)` works when both a and b are missing.
            args = [self.visit(argument) for argument in call.args]
        else:
            args = self._members(call.args)
        keywords: list[Any] = call.kwargs
        return args, {keyword.key: self._members([keyword.value])[0] for keyword in keywords}

    def _function(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "range":
            numbers = range(*args, **kwargs)
            self.budget.spend(len(numbers) * (ITEM + max(map(abs, args)).bit_length()))
            return list(numbers)
        if name == "dict":
            return self.sandbox.made(dict(*args, **kwargs))
        if self.failed is None or args or kwargs:
            raise Invalid(f"{name}() works only in `if`, and takes no arguments")
        return name == "always" or self.failed == (name == "failure")


def _spell(node: nodes.Node) -> str:
    """How errors name the value of `node`."""
    match node:
        case nodes.Name():
            return node.name
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
            return spell_path(_spell(node.node), [key])
        case nodes.Getitem():
            return _spell(node.node) + "[…]"
    return "(…)"
