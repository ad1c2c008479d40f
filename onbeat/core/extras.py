"""The optional parts of onbeat."""

from importlib.util import find_spec

from onbeat.core.errors import Invalid


def require_extra(extra: str, *modules: str) -> None:
    if not all(find_spec(module) for module in modules):
        raise Invalid(f"this needs onbeat's `{extra}` extra: run `pip install '.[{extra}]'` in a clone of onbeat")
