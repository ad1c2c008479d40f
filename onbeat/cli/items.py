"""The items of a for_each, in `runs get`."""

import click

from onbeat.api.records import RunDetail, StepStatus
from onbeat.cli.output import show_list, value_limit_for
from onbeat.cli.terminal import tell
from onbeat.cli.wording import clipped, took
from onbeat.core.values import as_text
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
