"""A server that executes nothing, and workers apart from it. Each is a rig, so a test says whose pass comes next."""

import time

from onbeat.core.clock import HOUR
from onbeat.engine.execution.leases import take_expired_leases
from onbeat.storage.tables import instances
from onbeat.testing import PATIENCE_SECONDS
from tests.support import backends
from tests.support.rig import FakeClock

_LEASE_MS = HOUR  # leases go by the database's clock, and none may end unless the test says so


class Machines:
    def __init__(self, make_rig, root, database):
        self.database = database or f"sqlite:///{root}/shared.db"
        self.clock = FakeClock()
        self.rigs = []
        self._make_rig, self._root = make_rig, root
        self.server = self.add(ticking=True, work="none")

    def add(self, **settings):
        """A worker, unless `settings` say otherwise. It has made its first passes."""
        usual = {"database": self.database, "ticking": False, "lease_ms": _LEASE_MS, "secret_key": "shared"}
        rig = self._make_rig(clock=self.clock, home=self._root / f"home-{len(self.rigs)}", **usual | settings)
        self.rigs.append(rig)
        rig.pump()
        return rig

    def until(self, condition, *rigs):
        """All make passes, or only `rigs`, until `condition()` is true."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            for rig in rigs or self.rigs:
                rig.step()
        return found

    def ended(self, run_id, *rigs):
        return self.until(lambda: (run := self.server.client.runs.get(run_id))["finishedAt"] and run, *rigs)

    def rows(self, table):
        with backends.connect(self.database) as connection:
            return connection.execute(table.select()).all()

    def fall_silent(self, rig):
        """As if it had not renewed its lease for a long time."""
        with backends.connect(self.database) as connection, connection.begin():
            connection.execute(instances.update().where(instances.c.id == rig.system.loop.instance.id), {"seen_at": 0})
        self.clock.advance(1000)  # the others look again

    def end_lease(self, rig):
        self.fall_silent(rig)
        self.take_expired_leases()

    def take_expired_leases(self):
        self.server.system.database.transact(lambda tx: take_expired_leases(tx, _LEASE_MS))


def finish_steps(rig):
    """Wait, without a pass, until what it is executing has ended. The results are not reported yet."""
    worker, deadline = rig.system.loop.worker, time.monotonic() + PATIENCE_SECONDS
    while worker and worker.executor.calls:
        assert time.monotonic() < deadline, "a step never ended"
        time.sleep(0.001)
