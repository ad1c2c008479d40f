"""Outputs that leave a value out, and say why: `{"exit_code": 0, "cut_off": {"stdout": "why"}}`.

Such a note counts only in the map that onbeat wraps around a command's or a response's data, and only where a
step's output stands. Elsewhere `cut_off` is a key like any other. Workers under users' own Python import this.
"""

from collections.abc import Iterator, Mapping
from typing import Any

CUT_OFF = "cut_off"

_OF_A_COMMAND = {"exit_code", "stdout", "json", CUT_OFF}
_OF_A_RESPONSE = {"status", "headers", CUT_OFF}


def is_partial(output: Any) -> bool:
    if not isinstance(output, dict) or not isinstance(output.get(CUT_OFF), dict):
        return False
    return output.keys() == _OF_A_RESPONSE or ("exit_code" in output and output.keys() <= _OF_A_COMMAND)


def partial_outputs(variables: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Where each one is among a step's variables: the map or list that holds it, and its key there."""
    places: list[tuple[Any, Any]] = [(variables, name) for name in ("item", "output") if name in variables]
    previous = (variables.get("schedule") or {}).get("previous") or {}
    for holder in (previous, *(variables.get("steps") or {}).values()):
        if isinstance(output := holder.get("output"), list):  # that of a for_each
            places += [(output, index) for index in range(len(output))]
        elif output is not None:
            places.append((holder, "output"))
    return ((holder, key) for holder, key in places if is_partial(holder[key]))
