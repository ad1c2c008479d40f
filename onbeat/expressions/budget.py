"""Each rendering has a limit on memory and time."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid

MAX_DATA = 32 * 1024 * 1024
MAX_CPU_SECONDS = 1.0
ITEM = 64  # roughly what one more object in a list costs, in bytes

# Unlike `lenient_json`, it lets an undefined value pass: that may yet be given a default.
_encode_for_weighing = msgspec.json.Encoder(enc_hook=lambda v: dict(v) if isinstance(v, Mapping) else None).encode


def weight(value: Any) -> int:
    """About the bytes that a full copy would take.

    Measuring is itself bounded, because every value was weighed before it could be put in another.
    """
    encoded = _encode_for_weighing(value)
    return len(encoded) + (0 if isinstance(value, str) else 8 * encoded.count(b","))


class Budget:
    def __init__(self) -> None:
        self.bytes_left = MAX_DATA
        self.seconds_left = MAX_CPU_SECONDS
        self.deadline = 0.0

    def spend(self, size: int) -> None:
        self.bytes_left -= max(size, 0)
        check_allowance(size)
        if self.bytes_left < 0:
            raise Invalid("it handles too much data (the limit is 32 MiB); use a code step")

    def __enter__(self) -> None:
        """Count time. It is this thread's CPU time, so that a busy machine fails nothing."""
        self.deadline = time.thread_time() + self.seconds_left

    def __exit__(self, *_: object) -> None:
        self.seconds_left = self.deadline - time.thread_time()

    def check_time(self) -> None:
        check_allowance()
        if time.thread_time() > self.deadline:
            raise Invalid("it takes too long (the limit is 1 s); use a code step")
