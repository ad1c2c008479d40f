"""A whole onbeat inside a test, on a clock that the test moves. Steps run in real processes.

Put `from onbeat.testing import onbeat_engine` in conftest.py.
"""

import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import pytest

from onbeat.api.records import RunDetail
from onbeat.core.clock import SystemClock, from_iso, to_datetime
from onbeat.core.durations import parse_duration
from onbeat.core.home import SOCKET_NAME
from onbeat.engine.loop.loop import Loop
from onbeat.sdk.client_parts import Runs
from onbeat.server.config import Config
from onbeat.server.embedded import Embedded

T = TypeVar("T")

PATIENCE_SECONDS = 40
_MOST_PASSES = 100_000


class ManualClock:
    """It stands still at `start`, by default the present. Its times are in milliseconds."""

    def __init__(self, start: str | None = None) -> None:
        self.wall = from_iso(start) if start else SystemClock().now()
        self.elapsed = 0

    def now(self) -> int:
        return self.wall

    def monotonic(self) -> int:
        return self.elapsed

    def advance(self, ms: int) -> None:
        self.wall += ms
        self.elapsed += ms


class SteppedEngine:
    """Nothing runs between calls: `settle`, `advance`, `until` and `pump` make the passes. `client` may do anything."""

    def __init__(self, config: Config, clock: ManualClock | None = None) -> None:
        self.config = config
        self.clock = clock or ManualClock()
        self._passing = threading.Lock()
        self._open()

    def _open(self) -> None:
        self.embedded = Embedded(self.config, self.clock, stepped=True)
        self.client = self.embedded.client
        self.system = self.embedded.system

    def close(self) -> None:
        self.system.hurry.set()
        self.embedded.close()

    @property
    def now(self) -> datetime:
        return to_datetime(self.clock.wall)

    @property
    def _loop(self) -> Loop:
        assert self.system.loop
        return self.system.loop

    def step(self) -> None:
        with self._passing:
            self.embedded.call(self._loop.step())

    def pump(self) -> None:
        """Make passes until nothing is due. Steps may still be executing."""
        for _ in range(_MOST_PASSES):
            self.step()
            if not self._loop.has_work():
                return
        raise AssertionError("the loop spins")

    def until(self, condition: Callable[[], T]) -> T:
        """Make passes until `condition()` is true, and return what it gave."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.002
        self.pump()
        while not (found := condition()):
            if time.monotonic() > deadline:
                raise AssertionError(f"the condition never came true in {PATIENCE_SECONDS}s")
            # A condition may be costly, so it is asked less often the longer that nothing happens.
            ask_at, pause = time.monotonic() + pause, min(pause * 1.3, 0.05)
            time.sleep(0.003)
            while not (has_work := self._loop.has_work()) and time.monotonic() < ask_at:
                time.sleep(0.003)
            if has_work:
                self.pump()
                pause = 0.002
        return found

    def is_idle(self) -> bool:
        loop = self._loop
        return not (self.system.engine.slow_work.awaited or (loop.worker and loop.worker.executing) or loop.has_work())

    def settle(self) -> None:
        """Do all that can be done without time passing."""
        self.until(self.is_idle)

    def advance(self, duration: str | timedelta, *, settle: bool = True) -> None:
        """Let time pass, stopping at each deadline. Pass `settle=False` while a step is blocked."""
        ms = round(duration.total_seconds() * 1000) if isinstance(duration, timedelta) else parse_duration(duration)
        end = self.clock.wall + ms
        work = self.settle if settle else self.pump
        work()
        while self.clock.wall < end:
            self.clock.advance(min(self._loop.due_at, end) - self.clock.wall)
            work()


@pytest.fixture
def onbeat_engine(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[SteppedEngine]:
    """An empty engine in memory, to which `enqueue` and `Client()` go. An indirect parameter is its start time."""
    home = tmp_path_factory.mktemp("onbeat")
    for name in ("ONBEAT_URL", "ONBEAT_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ONBEAT_HOME", str(home))  # before it starts, so that its jobs can enqueue too
    config = Config(home, database="memory://", ticking=True, work="any")
    engine = SteppedEngine(config, ManualClock(getattr(request, "param", None)))
    (home / SOCKET_NAME).symlink_to(Path(engine.client.transport.address))
    real_wait = Runs.wait

    def wait(runs: Runs, run: str, timeout: float | None = None, **options: Any) -> RunDetail:
        """Waiting is what makes the engine work. A run that needs time to pass is returned as it stands."""
        engine.until(lambda: engine.is_idle() or engine.client.runs.get(run)["finishedAt"])
        return real_wait(runs, run, 0, **options)

    monkeypatch.setattr(Runs, "wait", wait)
    yield engine
    engine.close()
