"""Cuts a long list into parts, so that no statement, turn or message grows with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batches(members: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(members[start : start + size]) for start in range(0, len(members), size))


def batches_by_weight(members: Iterable[T], weight_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """A member that is too heavy for any batch gets one of its own."""
    batch: list[T] = []
    total = 0
    for member in members:
        weight = weight_of(member)
        if batch and total + weight > most:
            yield batch
            batch, total = [], 0
        batch.append(member)
        total += weight
    if batch:
        yield batch
