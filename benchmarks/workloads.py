"""Every workload, the systems that run it, and onbeat's targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.measures import (
    commands,
    contents,
    delayed,
    disk,
    idle,
    lookups,
    noisy,
    one_at_a_time,
    throughput,
    timed,
    waiting,
)

# `floor` is the same work with no engine: bare spawns, bare aiohttp, `zgrep`, or a bare `import click`.
SYSTEMS = ("onbeat", "apscheduler", "dbos", "huey", "pgqueuer", "procrastinate", "temporal", "floor")


@dataclass(frozen=True)
class Row:
    """A figure to show. Its target is `sign limit`, or with a peer, `sign limit` times the peer's figure.

    A peer is another system, or onbeat on another workload.
    """

    figure: str
    sign: str | None = None
    limit: float | None = None
    peer: str | None = None
    summary: Callable = median


@dataclass(frozen=True)
class Workload:
    measure: Callable
    rows: list[Row]
    peers: tuple[str, ...] = ()
    slow_peers: tuple[str, ...] = ()
    repeats: bool = True


_LAG = Row("worst lag ms", "≤", 250, summary=max)
_DELAYED = [
    Row("idle MB"),
    *(Row(f"{name} ratio", "≤", 1.1) for name in ("idle memory", "idle CPU", "other runs' time")),
]

WORKLOADS = {
    "singles": Workload(one_at_a_time.singles, [Row("runs/s", "≥", 2, "huey"), _LAG], ("huey",)),
    "webhooks": Workload(partial(one_at_a_time.singles, through="webhook"), [Row("runs/s", "≥", 0.8, "singles"), _LAG]),
    "trip": Workload(one_at_a_time.trip, [Row("p50 ms", "≤", 1 / 2, "huey"), _LAG], ("huey",)),
    "singles-enqueue": Workload(
        partial(one_at_a_time.singles, through="enqueue"), [Row("runs/s", "≥", 2, "huey"), _LAG], ("huey",)
    ),
    "trip-enqueue": Workload(
        partial(one_at_a_time.trip, through="enqueue"), [Row("p50 ms", "≤", 1 / 2, "huey"), _LAG], ("huey",)
    ),
    # The peers run bodies in the submitter's process, so they are measured beside one of these three.
    "singles-1ms-1": Workload(
        partial(one_at_a_time.singles, away=1, workers=1), [Row("runs/s"), _LAG], (), ("dbos", "pgqueuer")
    ),
    "singles-1ms-4": Workload(
        partial(one_at_a_time.singles, away=1, workers=4),
        [Row("runs/s", "≥", 3, "dbos"), _LAG],
        ("dbos", "pgqueuer"),
    ),
    "singles-1ms-10": Workload(
        partial(one_at_a_time.singles, away=1, workers=10), [Row("runs/s", "≥", 0.8, "singles-1ms-1"), _LAG]
    ),
    "trip-1ms-4": Workload(
        partial(one_at_a_time.trip, away=1, workers=4), [Row("p50 ms", "≤", 1.5, "dbos"), _LAG], ("dbos",)
    ),
    "singles-enqueue-1ms-4": Workload(
        partial(one_at_a_time.singles, away=1, workers=4, through="enqueue"),
        [Row("runs/s", "≥", 3, "dbos"), _LAG],
        ("dbos",),
    ),
    "trip-enqueue-1ms-4": Workload(
        partial(one_at_a_time.trip, away=1, workers=4, through="enqueue"),
        [Row("p50 ms", "≤", 1.5, "dbos"), _LAG],
        ("dbos",),
    ),
    "ticks-5ms-10": Workload(
        partial(one_at_a_time.ticks, away=5, workers=10), [Row("% of ticks", "≥", 100, summary=min), _LAG]
    ),
    "noisy": Workload(
        noisy.noisy,
        [
            row
            for place in noisy.PLACES
            for row in (
                Row(f"skipped on {place}", "≤", 0, summary=max),
                Row(f"worst lag ms on {place}", "≤", 250, summary=max),
            )
        ],
        repeats=False,
    ),
    "burst-1k": Workload(
        partial(timed.fire, count=1_000), [Row("p99 ms", "≤", 1 / 6, "apscheduler")], ("apscheduler",), ("dbos",)
    ),
    "burst-10k": Workload(
        partial(timed.fire, count=10_000), [Row("p99 ms", "≤", 1 / 6, "apscheduler")], ("apscheduler",), ("dbos",)
    ),
    "burst-cold": Workload(
        partial(timed.cold, count=1_000, bodies=50), [Row("p99 ms", "≤", 1 / 3, "apscheduler")], ("apscheduler",)
    ),
    "burst-jobs": Workload(partial(timed.different_jobs, count=1_000), [Row("jobs/s", "≥", 0.5, "floor")], ("floor",)),
    "steady-1k": Workload(
        partial(timed.fire, count=1_000, seconds=8),
        [Row("% of ticks", "≥", 100), Row("p99 ms", "≤", 1 / 4, "apscheduler")],
        ("apscheduler",),
        ("dbos", "procrastinate"),
    ),
    "steady-4k": Workload(
        partial(timed.fire, count=4_000, seconds=10), [Row("% of ticks", "≥", 100), Row("p99 ms")], (), ("apscheduler",)
    ),
    "precision": Workload(
        partial(timed.fire, count=1, seconds=7), [Row("p50 ms", "≤", 1 / 4, "dbos")], ("dbos",), ("apscheduler",)
    ),
    "runs": Workload(partial(throughput.runs, kind="sqlite"), [Row("runs/s", "≥", 8, "huey")], ("huey",), ("dbos",)),
    "runs-postgres": Workload(
        partial(throughput.runs, kind="postgres"),
        [Row("runs/s", "≥", 1, "pgqueuer"), Row("runs/s", "≥", 10, "dbos")],
        ("pgqueuer", "dbos", "procrastinate"),
    ),
    "chains": Workload(throughput.chains, [Row("steps/s", "≥", 4, "huey")], ("huey",), ("dbos",)),
    "shell": Workload(throughput.shell, [Row("steps/s", "≥", 0.7, "floor")], ("floor",)),
    "http": Workload(throughput.http, [Row("steps/s", "≥", 0.3, "floor")], ("floor",)),
    # These two hardly vary.
    "disk": Workload(
        disk.bytes_per_run, [Row("bytes for 1.2 kB", "≤", 3_000), Row("bytes for 100 kB", "≤", 120_000)], repeats=False
    ),
    "idle": Workload(
        idle.idle,
        [
            Row("MB at 10,000"),
            Row("% CPU at 10,000"),
            Row("MB at 100,000", "≤", 120),
            Row("% CPU at 100,000", "≤", 0.5),
            Row("memory growth", "≤", 1.1),
        ],
        (),
        ("apscheduler", "dbos"),
        repeats=False,
    ),
    "delayed": Workload(partial(delayed.delayed, kind="sqlite"), _DELAYED, repeats=False),
    "delayed-postgres": Workload(partial(delayed.delayed, kind="postgres"), _DELAYED, repeats=False),
    "approvals": Workload(
        waiting.approvals,
        [Row("MB before any run"), Row("MB"), Row("% CPU"), Row("memory ratio", "≤", 1.1), Row("CPU ratio", "≤", 1.1)],
        repeats=False,
    ),
    "big-run": Workload(
        contents.big_run, [Row("server MB", "≤", 150), Row("s for all of it"), Row("s for runs get")], repeats=False
    ),
    "log-search": Workload(
        contents.log_search,
        [Row(f"s for {name}", "≤", 3, "floor") for name in contents.PATTERNS],
        ("floor",),
        repeats=False,
    ),
    "artifact": Workload(
        contents.artifact, [Row("worker MB at 2 GB"), Row("memory growth", "≤", 1.2), Row("s at 2 GB")], repeats=False
    ),
    "cli-list": Workload(commands.schedule_list, [Row("ms", "≤", 1 / 2, "temporal")], ("temporal",)),
    "cli-help": Workload(commands.start_up, [Row("ms", "≤", 3, "floor")], ("floor",)),
    "history": Workload(lookups.history, [Row("worst ratio", "≤", 2)]),
}
