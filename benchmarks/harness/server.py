"""A real `onbeat serve` with default settings, and the ways that benchmarks drive it."""

import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime

from benchmarks.harness.checks import batches, require, wait_for
from benchmarks.harness.databases import administer, reached
from benchmarks.harness.processes import Child, environment, run
from onbeat import Client

ONBEAT = [sys.executable, "-m", "onbeat"]
SOURCE = "import time\nreturn time.time()"


def code(source=SOURCE, **fields):
    return {"kind": "node", "target": "code", "config": {"source": source}, **fields}


def epoch(iso):
    return datetime.fromisoformat(iso).timestamp()


def accepted(records):
    for record in records:
        require("id" in record, f"onbeat refused a request: {record.get('message')}")
    return records


class Site:
    """A home and its database."""

    def __init__(self, home, address):
        self.home = home
        self.address = address
        self.env = environment(ONBEAT_HOME=str(home))
        if not address.startswith("sqlite"):
            self.env["ONBEAT_DB"] = address

    @contextmanager
    def serve(self, away=None, workers=0, apps=(), **env):
        """With `workers`, they do all the steps, and load `apps`. `away` is the database's round trip in ms."""
        with reached(self.address, away) as address, ExitStack() as stack:
            env = self.env | env | ({"ONBEAT_DB": address} if away else {})

            def start(*arguments):
                return stack.enter_context(Child([*ONBEAT, *arguments], self.home, env))

            child = start("serve", "--port", "0", *(["--no-worker"] if workers else []))
            url = child.await_line("listening on ")
            child.await_line("using ")
            for worker in [start("worker", *apps) for _ in range(workers)]:
                worker.await_line("using ")
                stack.callback(worker.ask_to_stop)  # all at once, rather than each in its turn
            try:
                yield Server(self, child.process, url, stack.enter_context(Client(home=self.home)))
            except Exception:
                print(f"the server's log ends:\n{child.log()[-2000:]}", file=sys.stderr)
                raise


class Server:
    def __init__(self, site, process, url, client):
        self.site = site
        self.process = process
        self.url = url
        self.client = client

    def cli(self, *arguments):
        return run([*ONBEAT, *arguments], self.site.home, self.site.env)

    def create_schedules(self, requests):
        return [record for batch in batches(requests) for record in accepted(self.client.schedules.create_many(batch))]

    def is_busy(self):
        return any(self.client.runs.list(status=status, limit=1) for status in ("queued", "running"))

    def await_ticks(self):
        """Until nothing is due and every run has ended."""

        def is_quiet():
            return not (self.is_busy() or self.client.schedules.list(due=True, limit=1) or self.is_busy())

        wait_for(is_quiet, "the ticks to be run", every=0.25)

    def starts(self, window, most):
        """The schedule, deadline and start time of each successful tick in the window, among the `most` newest runs."""
        runs = [run for run in self.client.runs.list(limit=most) if run["scheduledAt"] and run["status"] == "succeeded"]
        runs = [run for run in runs if epoch(run["scheduledAt"]) >= window.first]
        self._require_one_attempt(runs)
        return [(run["scheduleId"], epoch(run["scheduledAt"]), run["output"]) for run in runs]

    def complete(self, requests):
        """The seconds from the first submit until the last result is stored. Every run must succeed."""
        began = time.perf_counter()
        ids = [run["id"] for batch in batches(requests) for run in accepted(self.client.runs.start_many(batch))]
        if len(ids) > 1:  # the record of a lone run may be huge, and reading it is no part of the work
            self.client.runs.wait(ids[-1], timeout=120)
        wait_for(lambda: not self.is_busy(), "the runs to end", seconds=240, every=0.005 if len(ids) > 1 else 0.03)
        seconds = time.perf_counter() - began
        self.require_succeeded_once(ids, self.client.runs.list(limit=len(ids)))
        return seconds

    def require_succeeded_once(self, ids, runs):
        require(sorted(run["id"] for run in runs) == sorted(ids), "the runs stored are not those submitted")
        for record in runs:
            require(record["status"] == "succeeded", f"a run {record['status']}: {record['error']}")
        self._require_one_attempt(runs)

    def _require_one_attempt(self, runs):
        # Lists leave out steps, and fetching every run would take longer than the sample.
        oldest = min((run["id"] for run in runs), default="z")
        query = f"SELECT count(*) FROM onbeat_ended_steps WHERE run_id >= '{oldest}' AND attempts > 1"
        require(administer(self.site.address, query) == 0, "a step ran more than once")
