"""One invocation: its sizes, its scratch space, and what it builds once for all samples."""

import json
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness.checks import BadSample, Late
from benchmarks.harness.databases import database, reached
from benchmarks.harness.processes import Child
from benchmarks.harness.seeding import seed
from benchmarks.harness.server import Site

RUNS, SCHEDULES = 500_000, 10_000
_SAMPLE_SECONDS = 180
_BUILD_SECONDS = 600


def say(line):
    print(line, file=sys.stderr, flush=True)


def describe(error):
    message = str(error) if isinstance(error, BadSample) else f"{type(error).__name__}: {error}"
    return " ".join(message.split())[:200]


def _out_of_time(_number, _frame):
    raise BadSample("the sample ran out of time")


class Bench(ExitStack):
    def __init__(self, quick, has_history):
        super().__init__()
        self.quick = quick
        self._runs = RUNS if has_history else 0
        self.slack = 1  # multiplies the time allowed for setting up before a deadline
        self.disturbances = None  # the only ones that `noisy` is to try
        self._built = {}
        signal.signal(signal.SIGALRM, _out_of_time)

    def size(self, full):
        return max(1, full // 10) if self.quick and full else full

    def seconds(self, full):
        return 3 if self.quick else full

    def sample(self, label, measure, *arguments, seconds=_SAMPLE_SECONDS):
        """The figures, or as text why there are none."""
        began = time.monotonic()
        for self.slack in (1, 3):
            signal.alarm(seconds)
            try:
                result = measure(self, *arguments)
            except Late as error:
                say(f"{label}: {error}")
                result = describe(error)
                continue
            except Exception as error:
                result = describe(error)
            finally:
                signal.alarm(0)
            break
        shown = f"FAILED: {result}" if isinstance(result, str) else _figures(result)
        say(f"{label}: {shown} [{time.monotonic() - began:.0f} s]")
        return result

    def once(self, what, build):
        """`build()`, or its failure, remembered. Its time is not the sample's."""
        if what not in self._built:
            left, began = signal.alarm(_BUILD_SECONDS), time.monotonic()
            try:
                self._built[what] = build()
                say(f"built {what} [{time.monotonic() - began:.0f} s]")
            except Exception as error:
                self._built[what] = BadSample(f"could not build {what}: {describe(error)}")
            signal.alarm(left)
        if isinstance(self._built[what], BadSample):
            raise self._built[what]
        return self._built[what]

    @contextmanager
    def folder(self):
        with tempfile.TemporaryDirectory(prefix="onbeat-bench-", ignore_cleanup_errors=True) as path:
            yield Path(path)

    @contextmanager
    def site(self, kind="sqlite", runs=None, schedules=SCHEDULES):
        """A home of its own, on a copy of the seeded history."""
        runs, schedules = self.size(self._runs if runs is None else runs), self.size(schedules)

        def build():
            site = self.enter_context(self._site(kind, None))
            seed(site, runs, schedules)
            return site.address

        template = self.once(f"{runs:,} runs of {schedules:,} schedules on {kind}", build) if schedules else None
        with self._site(kind, template) as site:
            yield site

    @contextmanager
    def server(self, *arguments, away=None, workers=0, apps=(), **options):
        with self.site(*arguments, **options) as site, site.serve(away, workers, apps) as server:
            yield server

    @contextmanager
    def _site(self, kind, template):
        with self.folder() as home, database(kind, home, template) as address:
            yield Site(home, address)

    def peer(self, system, action, kind="sqlite", away=None, **options):
        """What a function in `benchmarks.peers` returns, in a process and on a database of its own."""
        with self.folder() as folder, database(kind, folder) as direct, reached(direct, away) as address:
            return ask_peer(folder, system, action, address=address, **options)


def start_peer(folder, system, action, **options):
    return Child([sys.executable, "-m", "benchmarks.peers", system, action, json.dumps(options)], folder)


def ask_peer(folder, system, action, **options):
    with start_peer(folder, system, action, **options) as child:
        answer = json.loads(child.await_line("answer: ", _BUILD_SECONDS))
    if answer == "late":
        raise Late("setting up ran into the first deadline")
    return answer


def _figures(result):
    return ", ".join(f"{name} {number(value)}" for name, value in result.items())


def number(value):
    if isinstance(value, str):
        return value
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if value < 99.9 else f"{value:.3f}"  # nearly all ticks must not read as 100%
