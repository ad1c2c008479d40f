"""Prometheus figures. Counters and histograms are this process's; gauges are the whole installation's."""

from collections import Counter as Tally
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.applications import Starlette

from onbeat.api.records import Outcome, RunStatus
from onbeat.core.clock import SECOND
from onbeat.engine.history.runs import LIVE
from onbeat.engine.runs.state import DEFAULT_CAPABILITY, Run
from onbeat.schedules.tick_log import TickLog
from onbeat.server.status import backlog, live_counts
from onbeat.server.system import System
from onbeat.storage.transaction import Tx

_LAG_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 5, 30, 300)
_DURATION_BUCKETS = (0.05, 0.25, 1, 5, 30, 120, 600, 3600, 21600)


class Metrics:
    def __init__(self, system: System) -> None:
        self._system = system
        self._registry = registry = CollectorRegistry()
        self._ticks = Counter("onbeat_ticks", "Tick records, by outcome", ["outcome"], registry=registry)
        for outcome in get_args(Outcome):  # a series that starts at 1 hides that first rise from `increase()`
            self._ticks.labels(outcome)
        self._lag = Histogram(
            "onbeat_tick_lag_seconds",
            "From a deadline to its decision",
            buckets=_LAG_BUCKETS,
            registry=registry,
        )
        durations = Histogram(
            "onbeat_run_duration_seconds",
            "From a run's start to its end",
            ["status"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self._durations = {status: durations.labels(status) for status in get_args(RunStatus) if status not in LIVE}
        self._runs = Gauge("onbeat_live_runs", "Runs that are queued or running", ["status"], registry=registry)
        self._depth = Gauge("onbeat_queue_depth", "Steps that wait for a slot", ["requires"], registry=registry)
        system.tick_observers.append(self._observe_ticks)
        system.engine.hooks.on_ended.append(self._observe_runs)

    async def render(self) -> bytes:
        live, waiting = await self._system.database.read(lambda tx: (live_counts(tx), backlog(tx)))
        self._depth.clear()
        for gauge, counts in ((self._runs, live), (self._depth, {DEFAULT_CAPABILITY: 0} | waiting)):
            for label, count in counts.items():
                gauge.labels(label).set(count)
        return generate_latest(self._registry)

    def _observe_ticks(self, ticks: TickLog) -> None:
        for outcome, count in Tally(ticks.outcomes).items():
            self._ticks.labels(outcome).inc(count)
        for lag in ticks.lags_ms:
            self._lag.observe(lag / SECOND)

    def _observe_runs(self, tx: Tx, ended: list[Run]) -> None:
        def observe() -> None:
            for run in ended:
                self._durations[run.status].observe(max(0, tx.now - (run.started_at or tx.now)) / SECOND)

        tx.after_commit.append(observe)


def metrics_of(app: Starlette) -> Metrics:
    """An embedded app counts from the first time it is asked."""
    if not hasattr(app.state, "metrics"):
        app.state.metrics = Metrics(app.state.system)
    metrics: Metrics = app.state.metrics
    return metrics
