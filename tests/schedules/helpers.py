"""Bodies that need no process, and short ways to read what became of them. Times count from the rig's start."""

from onbeat.core.clock import from_iso, to_iso
from onbeat.core.durations import parse_duration
from tests.support.rig import START

# It succeeds at once without a nap, and fails if the nap is not a duration.
NAP = """
steps:
  - if: input.nap
    sleep: ${{ input.nap }}
"""
BROKEN = "not a duration"
GROUP = "concurrency: {group: shared, policy: %s}"


def at(elapsed):
    return to_iso(from_iso(START) + parse_duration(elapsed))


def napping(rig, nap=None, header=""):
    return {**rig.pipeline(header + NAP), "input": {"nap": nap}}


def create(rig, nap=None, header="", **fields):
    """Every minute unless told otherwise, and with the command line's misfire policy."""
    body = {} if "kind" in fields else napping(rig, nap, header)
    cadence = {} if "cron" in fields else {"interval": "1m"}
    return rig.client.schedules.create(**{**body, **cadence, "misfirePolicy": "skip", **fields})["id"]


def occupy_group(rig, nap):
    return rig.client.runs.start(**napping(rig, nap, GROUP % "queue"))["id"]


def outcomes(rig, schedule):
    return [tick["outcome"].removeprefix("skipped:") for tick in rig.ticks(schedule)]


def stretches(rig, schedule):
    return [
        (tick["scheduledAt"], tick["outcome"].removeprefix("skipped:"), tick["count"]) for tick in rig.ticks(schedule)
    ]


def runs_of(rig, schedule, *tags):
    """Oldest first."""
    return rig.client.runs.list(tags=[f"schedule:{schedule}", *tags], limit=None)[::-1]


def column(records, key):
    return [record[key] for record in records]


def listen(rig, event, name=None, **fields):
    """Set a handler, and return a function that gives the events it has had."""
    name = name or event
    rig.client.handlers.set(name, on=event, **napping(rig, header="output: ${{ event }}"), **fields)
    return lambda: column(rig.client.runs.list(tags=[f"handler:{name}"], limit=None)[::-1], "output")
