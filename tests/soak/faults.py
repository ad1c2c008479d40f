"""Random kill -9s, a locked database and a full disk, while schedules tick, events come and runs are submitted."""

import os
import random
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from onbeat.core.errors import Unavailable
from tests.soak.audit import audit_deadlines, audit_runs, processes_of
from tests.soak.events import Events
from tests.soak.workload import bodies, failing_target, schedule_requests
from tests.support.processes import Site, eventually


@contextmanager
def small_disk(folder, megabytes):
    """True if `folder` is now a file system that can be filled. Mounting one takes root, on Linux."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def locked_database(home):
    with closing(sqlite3.connect(home / "onbeat.db", timeout=30, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full_disk(home):
    def fill():
        with suppress(OSError), open(home / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    # An empty write-ahead log has no room of its own left, so the next commit needs the disk.
    with closing(sqlite3.connect(home / "onbeat.db", timeout=30)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    fill()
    yield fill
    os.remove(home / "filler")


def survive_faults(root, kills, seed, database=None):
    """With a `database`, two servers execute nothing, and a separate worker is killed too."""
    site, chance, accepted = Site(root), random.Random(seed), []
    counts = {"kills": kills, "locks": 0, "full disks": 0}
    options = ["--no-worker"] if database else []
    site.env |= {"ONBEAT_DB": database} if database else {}

    def urls():
        return [each.url for each in (server, second) if each]

    def kill_amid_deliveries(process):
        with ThreadPoolExecutor(1) as sender:
            sending = sender.submit(lambda to: [events.send(to) for _ in range(8)], urls())
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
            sending.result()

    def submit_for(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                accepted.append(client.runs.start(**manual)["id"])
            events.send(urls())
            time.sleep(0.05)

    with small_disk(site.home, 160 + kills) as can_fill, failing_target(site.folder) as target, closing(site):
        worker = database and site.start("worker")
        server, client = site.serve(*options), site.client()
        second = database and site.serve(*options)
        events = Events(client, site.folder, seed)
        manual = {"kind": "pipeline", "body": bodies(target)[0], "folder": str(site.folder)}
        created = client.schedules.create_many(schedule_requests(site.folder, target, seed))
        for number in range(kills):
            submit_for(chance.uniform(0.05, 1.5))
            while len(accepted) < 4 * (number + 1):  # on a slow machine too
                submit_for(0.05)
            if number % 40 == 1 and not database:
                with locked_database(site.home):
                    time.sleep(3)
                counts["locks"] += 1
            if number % 40 == 2 and can_fill and not database:
                with full_disk(site.home) as fill:
                    eventually(lambda: fill() or submit_for(0.2) or "disk is full" in server.log())  # noqa: B023
                    submit_for(2)
                eventually(lambda: "is back" in server.log())  # noqa: B023
                counts["full disks"] += 1
            if worker and number % 2:
                worker.kill()
                worker = site.start("worker")
                counts["kills"] += 1
            if second and not number % 2:
                kill_amid_deliveries(second)
                second = site.serve(*options)
                counts["kills"] += 1
            if number % 5 == 2:  # also in the middle of starting and recovering
                server.kill()
                server = site.start("serve", "--port", "0", *options)
                time.sleep(chance.uniform(0.4, 1.2))
                counts["kills"] += 1
                server.kill()
            else:
                kill_amid_deliveries(server)
            events.drop_file()
            server = site.serve(*options)
        submit_for(2)

        paused_at = time.time_ns() // 1_000_000
        client.schedules.pause(tag="soak")
        events.finish(urls())
        status = eventually(lambda: (found := client.status())["queued"] + found["running"] == 0 and found, 120)
        busy = [instance["busy"] for instance in status["instances"]]
        assert busy == ([0, 0, 0] if worker else [0]), "a slot or an instance leaked"
        counts["deadlines"] = dict(audit_deadlines(client, created, paused_at))
        counts["events"] = events.audit()
        counts |= {"accepted runs": len(accepted), **audit_runs(client, site.folder, accepted)}
        for process in filter(None, (worker, second, server)):
            process.stop()
        eventually(lambda: not processes_of(site.home), 10)
        assert not [process.log() for process in site.processes if "Traceback" in process.log()]
    return counts
