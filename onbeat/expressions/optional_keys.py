"""Which keys an expression can do without."""

from onbeat.expressions.expression import Expression


def optional_keys(expression: Expression) -> set[str]:
    """Those under `default` or `is defined`, and those that it looks for with `get` or `in`."""
    if expression.tree is None:
        return set()
    from jinja2 import nodes

    keys: set[str] = set()
    pending: list[tuple[nodes.Node, bool]] = [(expression.tree, False)]
    while pending:
        node, is_optional = pending.pop()
        match node:
            case nodes.Filter(name="default" | "d") | nodes.Test(name="defined" | "undefined"):
                is_optional = True
            case nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value=str(key)), *_]):
                keys.add(key)
            case nodes.Compare(expr=nodes.Const(value=str(key)), ops=[nodes.Operand(op="in" | "notin"), *_]):
                keys.add(key)
            case nodes.Test(name="in", node=nodes.Const(value=str(key))):
                keys.add(key)
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))) if is_optional:
                keys.add(key)
        pending.extend((child, is_optional) for child in node.iter_child_nodes())
    return keys
