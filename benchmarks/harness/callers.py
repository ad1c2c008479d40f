"""Callers that submit one run at a time, the same for every system. Each measure follows a warm-up of its own kind."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.harness.checks import seconds_of

CALLERS = 16
WARM_UP_SECONDS = 0.5


def repeat(call, seconds):
    """What each call returned. There is at least one."""
    until, returned = time.monotonic() + seconds, [call()]
    while time.monotonic() < until:
        returned.append(call())
    return returned


def singles(submit, await_results, seconds):
    """Runs a second, from the first `submit()` until `await_results(keys)` finds what they returned all finished."""
    with ThreadPoolExecutor(CALLERS) as callers:

        def rate(seconds):
            began = time.perf_counter()
            keys = [key for keys in callers.map(repeat, [submit] * CALLERS, [seconds] * CALLERS) for key in keys]
            await_results(keys)
            return len(keys) / (time.perf_counter() - began)

        rate(WARM_UP_SECONDS)
        return rate(seconds)


def trip(submit_and_wait, seconds):
    """The median milliseconds."""
    repeat(submit_and_wait, WARM_UP_SECONDS)
    return 1000 * median(repeat(lambda: seconds_of(submit_and_wait), seconds))
