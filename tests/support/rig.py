"""A whole onbeat in this process, on a clock that the test moves. Steps run in real processes."""

import textwrap
from dataclasses import replace

from onbeat.core.durations import parse_duration
from onbeat.testing import ManualClock, SteppedEngine

START = "2027-01-04T00:00:00Z"  # a Monday


class FakeClock(ManualClock):
    def __init__(self, start=START):
        super().__init__(start)


class Rig(SteppedEngine):
    def __init__(self, config, folder, clock=None):
        self.folder = folder  # where bodies run
        super().__init__(config, clock or FakeClock())

    def restart(self, down=None, **changes):
        """Shut down, which interrupts running steps; let `down` pass; and start again."""
        self.close()
        self.clock.advance(parse_duration(down) if down else 0)
        self.config = replace(self.config, **changes)
        self._open()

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
