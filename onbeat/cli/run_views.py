"""Runs, their steps and the items of a for_each, for people."""

import click

from onbeat.api.records import Cancelled, Run, RunDetail, StepStatus
from onbeat.cli.output import print_fields, print_table, show_list, value_limit_for
from onbeat.cli.terminal import say, tell
from onbeat.cli.wording import as_json, clipped, relative, took, versioned, wall_time
from onbeat.core.values import as_text
from onbeat.core.wording import counted
from onbeat.sdk.client import Client

_FIRST_STEPS, _FIRST_ITEMS = 5, 20


def show_first_items(client: Client, run: RunDetail) -> None:
    """Of a step that failed, those that failed."""
    begun = [step for step in run["steps"] if step["forEach"] and step["startedAt"]]
    for step in sorted(begun, key=lambda step: step["status"] != "failed")[:_FIRST_STEPS]:
        click.echo()
        status: StepStatus | None = "failed" if step["status"] == "failed" else None
        show_items(client, run["id"], step["id"], "table", status, limit=_FIRST_ITEMS)


def show_items(
    client: Client,
    run_id: str,
    step: str,
    output: str,
    status: StepStatus | None = None,
    start: int = 0,
    limit: int = 100,
) -> None:
    found = client.runs.items(
        run_id, step, status=status, start=start, limit=limit + 1, value_limit=value_limit_for(output)
    )
    show_list(
        found[:limit],
        output,
        {
            "ITEM": lambda item: f"{step}[{item['item']}]",
            "VALUE": lambda item: clipped(as_text(item["value"]), 60),
            "STATUS": lambda item: item["status"],
            "ATTEMPTS": lambda item: item["attempts"],
            "TOOK": took,
            "CHILD RUN": lambda item: item["childRunId"],
            "ERROR": lambda item: clipped(item["error"]),
        },
        f"Step {step} has no {f'{status} ' if status else ''}items.",
    )
    if len(found) > limit and output == "table":
        chosen = f" --status {status}" if status else ""
        tell(f"For more: onbeat runs get {run_id} --items {step}{chosen} --start {found[limit]['item']}")


def deadline_of(run: Run) -> str | None:
    """In its schedule's zone, where its date is the one that the job was for."""
    return run["scheduledAt"] and wall_time(run["scheduledAt"], run["scheduleTimezone"] or "UTC")


def print_cancelled(result: Cancelled) -> None:
    if ids := result["ids"]:
        say("\n".join(ids))
    tell(f"{'Would cancel' if result['dryRun'] else 'Cancelled'} {counted(len(ids), 'run')}.")


def print_run(found: RunDetail) -> None:
    deadline = deadline_of(found)
    print_fields(
        {
            "Run": found["id"],
            "Status": found["status"],
            "Stopping": found["stopping"] and found["stopping"]["reason"],
            "Waiting for": found["waitingFor"],
            "Error": found["error"],
            "Runs": versioned(found["workflow"], found["version"]) or found["title"],
            "Priority": None if found["priority"] == "normal" else found["priority"],
            "Schedule": f"{name} ({found['scheduleId']})" if (name := found["scheduleName"]) else found["scheduleId"],
            "Deadline": deadline and f"{deadline} ({relative(found['scheduledAt'])})",
            "Started by": found["startedBy"],
            "Retry of": found["retryOf"],
            "Retried by": found["retriedBy"],
            "Parent": found["parentId"],
            "Created": relative(found["createdAt"]),
            "Took": took(found),
            "Tags": ", ".join(found["tags"]),
            "Input": as_json(found["input"]),
            "Output": as_json(found["output"]),
        }
    )
    click.echo()
    print_table(
        found["steps"],
        {
            "STEP": lambda step: f"{step['id']} ({step['name']})" if step["name"] else step["id"],
            "KIND": lambda step: step["kind"],
            "STATUS": lambda step: step["status"],
            "REUSED": lambda step: "reused" if step["reused"] else None,
            "ATTEMPTS": lambda step: step["attempts"],
            "TOOK": took,
            "CHILD RUN": lambda step: step["childRunId"],
            "WAITING FOR": lambda step: clipped(step["waitingFor"]),
            "ERROR": lambda step: clipped(step["error"]),
        },
    )
