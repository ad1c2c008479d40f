"""Bounded waits, and the checks that a sample must pass to count."""

import math
import time


class BadSample(Exception):
    pass


class Late(BadSample):
    """Setting up took so long that it ran into the first deadline."""


def require(condition, message):
    if not condition:
        raise BadSample(message)


def require_once(keys, expected):
    distinct = len(set(keys))
    require(len(keys) == distinct == expected, f"{distinct:,} of {expected:,} bodies ran, {len(keys):,} times in all")


def wait_for(condition, what, seconds=120, every=0.01):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        require(time.monotonic() < deadline, f"waited {seconds} s for {what}")
        time.sleep(every)
    return found


def seconds_of(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def percentile(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1]


def batches(items, size=1000):
    return [items[start : start + size] for start in range(0, len(items), size)]
