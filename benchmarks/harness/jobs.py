"""The signal that benchmarks enqueue. It does what the code step of other workloads does."""

import time

from onbeat import App

app = App()


@app.signal
def now(number: int) -> float:
    return time.time()
