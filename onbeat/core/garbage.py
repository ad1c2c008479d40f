"""How often a process of onbeat's own collects garbage."""

import atexit
import gc


def collect_rarely() -> None:
    """Imports and batches make many objects. By default, scanning them is a quarter of a short process's time."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # or all of them would be scanned several times more, only to be freed
