"""Lists of requests, in which one that is refused does not fail the others."""

from collections.abc import Sequence
from typing import Any, TypeVar

from onbeat.core.errors import OnbeatError, TooLarge
from onbeat.core.limits import MAX_BATCH
from onbeat.server.api.base import error_record
from onbeat.server.api.reading import checked

T = TypeVar("T")


def each_checked(kind: type[T], items: list[Any]) -> list[T | OnbeatError]:
    if len(items) > MAX_BATCH:
        raise TooLarge(f"the batch has {len(items):,} requests; the limit is {MAX_BATCH:,}")
    results: list[T | OnbeatError] = []
    for item in items:
        try:
            results.append(checked(kind, item))
        except OnbeatError as error:
            results.append(type(error)(error.message, field=error.field))  # without the frames of pydantic's findings
    return results


def merge_results(items: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """`results` has one member for each of `items` that is not an error."""
    following = iter(results)
    merged = (item if isinstance(item, OnbeatError) else next(following) for item in items)
    return [error_record(item) if isinstance(item, OnbeatError) else item for item in merged]
