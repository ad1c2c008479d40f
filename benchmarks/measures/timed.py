"""Bursts, steady ticking and precision: the lag from a deadline to the start of its body."""

from benchmarks.harness.bench import ask_peer
from benchmarks.harness.seeding import retime
from benchmarks.harness.server import SOURCE, code
from benchmarks.harness.window import Window


def fire(bench, system, count, seconds=None):
    """`count` schedules, due together once, or each second for `seconds`."""
    count, ticks = bench.size(count), bench.seconds(seconds) if seconds else 1
    if system != "onbeat":
        kind = "postgres" if system == "procrastinate" else "sqlite"
        return bench.peer(system, "fire", kind, count=count, ticks=ticks, slack=bench.slack)
    with bench.server() as server:
        return fire_seeded(server, count, Window(bench.slack * (0.6 + count / 10_000), ticks))


def cold(bench, system, count, bodies):
    """`count` schedules of `bodies` different bodies, none of which has run before. APScheduler has one function."""
    if system != "onbeat":
        return fire(bench, system, count)
    count = bench.size(count)
    return _first_burst(bench, count, min(bodies, count))


def different_jobs(bench, system, count):
    """Jobs started a second, from the deadline to the last start, when each needs a process of its own."""
    count = bench.size(count)
    if system == "onbeat":
        return {"jobs/s": count / _first_burst(bench, count, count)["last s"]}
    with bench.folder() as folder:
        return {"jobs/s": ask_peer(folder, system, "forks", sources=[_source(n) for n in range(count)])}


def _source(number):
    return f"mine = {number}\n{SOURCE}"


def _first_burst(bench, count, bodies):
    with bench.server() as server:
        window = Window(bench.slack * (5 + count / 1_000))
        server.create_schedules([code(_source(n % bodies), cron=window.cron) for n in range(count)])
        window.ready()
        window.sleep_through(1 + bodies / 1_000)
        server.await_ticks()
        starts = server.starts(window, count)
        return window.figures(starts, count) | {"last s": max(started for *_, started in starts) - window.first}


def fire_seeded(server, count, window):
    retime(server, count, window.cron)
    server.create_schedules([code(cron=window.warm_up_cron)])
    window.ready()
    window.sleep_through(0.3 + count / 10_000)  # asking sooner would take time from the last ticks
    server.await_ticks()
    return window.figures(server.starts(window, count * window.ticks + 1), count)
