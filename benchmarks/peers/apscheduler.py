"""APScheduler 3, with its jobs in SQLite. It keeps no history.

Tuned: WAL, which is faster than SQLite's default journal and as durable, and a misfire grace of 60 s like onbeat's,
since the default of 1 s would drop most of a burst. The default pool of 10 threads is ample: one thread dispatches.
"""

import time

from apscheduler.events import EVENT_JOB_EXECUTED
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from benchmarks.harness.checks import seconds_of
from benchmarks.harness.window import WARM_UP, Window, far_cron
from benchmarks.peers.durable import use_wal_and_fsync

_PROBE = 200


def body():
    return time.time()


def _start(address, paused):
    use_wal_and_fsync()
    stores = {"default": SQLAlchemyJobStore(address)}
    scheduler = BackgroundScheduler(jobstores=stores, job_defaults={"misfire_grace_time": 60}, timezone="UTC")
    scheduler.start(paused)
    return scheduler


def _add(scheduler, crons):
    for name, cron in crons.items():
        second, minute, hour, *_ = cron.split()
        scheduler.add_job(body, CronTrigger(second=second, minute=minute, hour=hour, timezone="UTC"), id=str(name))


def fire(address, count, ticks, slack):
    scheduler, starts = _start(address, paused=True), []
    # Jobs are added one commit at a time, so how long that takes here decides the first deadline.
    each = seconds_of(_add, scheduler, {n: far_cron(n) for n in range(_PROBE)}) / _PROBE
    scheduler.remove_all_jobs()
    window = Window(slack * (0.5 + 1.3 * each * count), ticks)
    _add(scheduler, dict.fromkeys(range(count), window.cron) | {WARM_UP: window.warm_up_cron})

    def note(event):
        if event.job_id != WARM_UP:
            starts.append((event.job_id, event.scheduled_run_time.timestamp(), event.retval))

    scheduler.add_listener(note, EVENT_JOB_EXECUTED)
    scheduler.resume()
    window.ready()
    window.await_starts(starts, count)
    return window.figures(starts, count)


def store_daily(address, count):
    _add(_start(address, paused=True), {n: far_cron(n) for n in range(count)})


def idle(address):
    _start(address, paused=False)
