"""Bursts, steady ticking and precision: the lag from a deadline to the start of its body."""

from benchmarks.harness.seeding import retime
from benchmarks.harness.server import code
from benchmarks.harness.window import Window


def fire(bench, system, count, seconds=None):
    """`count` schedules, due together once, or each second for `seconds`."""
    count, ticks = bench.size(count), bench.seconds(seconds) if seconds else 1
    if system != "onbeat":
        kind = "postgres" if system == "procrastinate" else "sqlite"
        return bench.peer(system, "fire", kind, count=count, ticks=ticks, slack=bench.slack)
    with bench.server() as server:
        return fire_seeded(server, count, Window(bench.slack * (0.6 + count / 10_000), ticks))


def fire_seeded(server, count, window):
    retime(server, count, window.cron)
    server.create_schedules([code(cron=window.warm_up_cron)])
    window.ready()
    window.sleep_through(0.3 + count / 10_000)  # asking sooner would take time from the last ticks
    server.await_ticks()
    return window.figures(server.starts(window, count * window.ticks + 1), count)
