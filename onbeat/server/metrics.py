"""Prometheus figures. Counters and histograms are this process's; gauges are the whole installation's."""

from collections import Counter as Tally
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.applications import Starlette

from onbeat.api.records import Outcome, RunStatus
from onbeat.core.clock import SECOND
from onbeat.engine.history.runs import LIVE
from onbeat.engine.runs.state import DEFAULT_CAPABILITY, Run
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.tick_log import TickLog
from onbeat.server.status import backlog, live_counts
from onbeat.server.system import System
from onbeat.storage.transaction import Tx

_MOST_SCHEDULES = 1_000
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
        self._last_success = Gauge(
            "onbeat_schedule_last_success_timestamp_seconds",
            "When a run of the schedule last succeeded, or 0",
            ["schedule"],
            registry=registry,
        )
        self._failing = Gauge("onbeat_schedule_failing", "1 while it is failing", ["schedule"], registry=registry)
        system.tick_observers.append(self._observe_ticks)
        system.engine.hooks.on_ended.append(self._observe_runs)

    async def render(self) -> bytes:
        live, waiting, named = await self._system.database.read(
            lambda tx: (live_counts(tx), backlog(tx), _named_schedules(tx))
        )
        for gauge in (self._depth, self._last_success, self._failing):
            gauge.clear()
        for name, state in named.items():
            # A success from before its time was noted has only its deadline.
            self._last_success.labels(name).set((state.succeeded_at or state.success_at or 0) / SECOND)
            self._failing.labels(name).set(state.failing_since is not None)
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


def _named_schedules(tx: Tx) -> dict[str, ScheduleState]:
    newest = Schedules.of(tx).page(Filter(named=True), None, _MOST_SCHEDULES)
    states = ScheduleStates.of(tx).load([schedule.id for schedule in newest])
    return {schedule.name: states[schedule.id] for schedule in newest if schedule.name}


def metrics_of(app: Starlette) -> Metrics:
    """An embedded app counts from the first time it is asked."""
    if not hasattr(app.state, "metrics"):
        app.state.metrics = Metrics(app.state.system)
    metrics: Metrics = app.state.metrics
    return metrics
