"""A whole onbeat in this process, on a clock that the test moves. Steps run in real processes."""

import textwrap
import time
from dataclasses import replace

from onbeat.core.clock import from_iso
from onbeat.core.durations import parse_duration
from onbeat.server.embedded import Embedded

START = "2027-01-04T00:00:00Z"  # a Monday
PATIENCE_SECONDS = 40


class FakeClock:
    def __init__(self, start=START):
        self.wall = from_iso(start)
        self.elapsed = 0

    def now(self):
        return self.wall

    def monotonic(self):
        return self.elapsed

    def advance(self, ms):
        self.wall += ms
        self.elapsed += ms


class Rig:
    """Nothing happens between calls: `pump`, `settle`, `until` and `advance` make the passes."""

    def __init__(self, config, folder, clock=None):
        self.config = config
        self.folder = folder  # where bodies run
        self.clock = clock or FakeClock()
        self._start()

    def _start(self):
        self.embedded = Embedded(self.config, self.clock, stepped=True)
        self.client = self.embedded.client
        self.system = self.embedded.system

    def close(self):
        self.system.hurry.set()
        self.embedded.close()

    def restart(self, down=None, **changes):
        """Shut down, which interrupts running steps; let `down` pass; and start again."""
        self.close()
        self.clock.advance(parse_duration(down) if down else 0)
        self.config = replace(self.config, **changes)
        self._start()

    def step(self):
        self.embedded.call(self.system.loop.step())

    def pump(self):
        """Make passes until nothing is due. Steps may still be executing."""
        for _ in range(100_000):
            self.step()
            if not self.system.loop.has_work():
                return
        raise AssertionError("the loop spins")

    def until(self, condition):
        """Make passes until `condition()` is true, and return what it gave."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.002
        self.pump()
        while not (found := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            # A condition may be costly, so it is asked less often the longer that nothing happens.
            ask_at, pause = time.monotonic() + pause, min(pause * 1.3, 0.05)
            time.sleep(0.003)
            while not (has_work := self.system.loop.has_work()) and time.monotonic() < ask_at:
                time.sleep(0.003)
            if has_work:
                self.pump()
                pause = 0.002
        return found

    def settle(self):
        """Make passes until no step is executing either, and nothing waits for slow work."""
        loop, slow_work = self.system.loop, self.system.engine.slow_work
        self.until(lambda: not (slow_work.awaited or (loop.worker and loop.worker.executing) or loop.has_work()))

    def advance(self, duration, *, settle=True):
        """Let time pass, stopping at each deadline. Pass `settle=False` while a step is blocked."""
        end = self.clock.wall + parse_duration(duration)
        work = self.settle if settle else self.pump
        work()
        while self.clock.wall < end:
            self.clock.advance(min(self.system.loop.due_at, end) - self.clock.wall)
            work()

    def jump(self, duration, *, back=False):
        """Set the wall clock, with no time passing."""
        self.clock.wall += parse_duration(duration) * (-1 if back else 1)

    def prune(self):
        self.embedded.call(self.system.retention.prune())

    def pipeline(self, text):
        """The fields of a body, for runs, schedules and handlers."""
        return {"kind": "pipeline", "body": textwrap.dedent(text), "folder": str(self.folder)}

    def node(self, kind, **config):
        return {"kind": "node", "target": kind, "config": config, "folder": str(self.folder)}

    def publish(self, name, text, **fields):
        body = textwrap.dedent(text)
        return self.client.workflows.set(name, body=body, folder=str(self.folder), **{"publish": True, **fields})

    def start(self, text, **fields):
        """Start a pipeline or graph, and return its id."""
        return self.client.runs.start(**self.pipeline(text), **fields)["id"]

    def run(self, text, **fields):
        """Start a pipeline or graph, settle, and return its record."""
        run_id = self.start(text, **fields)
        self.settle()
        return self.client.runs.get(run_id)

    def log(self, run_id, step=None):
        return "".join(chunk["text"] for chunk in self.client.runs.logs(run_id, step=step))

    def ticks(self, schedule_id):
        """Oldest first."""
        return self.client.schedules.history(schedule_id, limit=None)[::-1]


def steps_of(run):
    return {step["id"]: step for step in run["steps"]}
