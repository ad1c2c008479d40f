"""JSON values: how they are written, and the limits on what users pass in."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid, TooLarge
from onbeat.core.limits import MAX_BYTES, MAX_NESTING

_encode = msgspec.json.Encoder().encode
from_json = msgspec.json.Decoder().decode


def to_json(value: Any) -> str:
    return _encode(value).decode()


def canonical_json(value: Any) -> bytes:
    """Equal values give equal bytes, whatever the order of their keys."""
    return msgspec.json.encode(value, order="sorted")


def _plain(value: Any) -> Any:
    """The encoder's hook for mappings that are not dicts. An expression's undefined value raises as it is read."""
    return dict(value) if isinstance(value, Mapping) else str(value)


lenient_json = msgspec.json.Encoder(enc_hook=_plain).encode


def as_text(value: Any) -> str:
    """A value inside text: null is empty, and whatever else is not text is JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else lenient_json(value).decode()


def checked_json(value: Any, what: str) -> str:
    """`value` as JSON text, or an error that names `what` if JSON cannot hold it or it is past a limit."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        below: list[Any] = []
        for member in level:
            if isinstance(member, dict):
                below.extend(member.values())
            elif isinstance(member, (list, tuple)):
                below.extend(member)
            elif isinstance(member, float) and not math.isfinite(member):
                raise Invalid(f"{what} holds {member}, which JSON cannot express")
        if not below:
            break
        if len(below) > MAX_BYTES:
            raise TooLarge(f"{what} is larger than the limit of 1 MiB")
        check_allowance(8 * len(below))
        level = below
    else:
        raise Invalid(f"{what} is nested deeper than the limit of {MAX_NESTING} levels")
    try:
        encoded = _encode(value)
    except (TypeError, ValueError) as error:
        raise Invalid(f"{what} is not JSON: {error}") from None
    if len(encoded) > MAX_BYTES:
        raise TooLarge(f"{what} is {len(encoded):,} bytes; the limit is 1 MiB")
    return encoded.decode()
