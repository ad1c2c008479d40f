"""`logs`."""

from collections.abc import Iterable
from typing import Any

import click

from onbeat.api.records import LogChunk, LogGap, LogLine
from onbeat.cli.completion import run_ids
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.log_lines import LogPrinter, source_of
from onbeat.cli.output import output_option, show
from onbeat.cli.parameters import given
from onbeat.cli.runs import filter_options, waiting_option, with_schedule
from onbeat.cli.terminal import plain, tell, write_verbatim
from onbeat.cli.watching import reporting_waits, tell_outcome
from onbeat.core.limits import BRIEF

_USUAL_LIMIT = 1_000


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False, shell_complete=run_ids)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--step", metavar="ID", help="Only this step's log.")
@click.option("--item", metavar="N", type=click.IntRange(0), help="Only this item of a for_each, from 0.")
@click.option("--tail", metavar="N", type=click.IntRange(0), help="Only the last N lines.")
@click.option(
    "--grep", metavar="REGEX", help="Print the lines that match, in RUN or in all runs that the filters leave."
)
@click.option("--since", metavar="DURATION", help="With --grep: only what was written this recently.")
@filter_options
@waiting_option
@click.option("--limit", metavar="N", type=click.IntRange(1), help="With --grep: the most lines.  [default: 1000]")
@output_option
def logs(run_id: str | None, follow: bool, tail: int | None, grep: str | None, output: str, **choices: Any) -> None:
    """Print a run's log, or search logs. With several steps, each line starts with its step.

    A search goes from the newest run to the oldest. Its exit status is 1 if nothing matches.

    \b
    Examples:
      onbeat logs run-01k5 --step build --tail 50
      onbeat schedule run nightly | xargs onbeat logs -f
      onbeat logs --grep 'timed? ?out' --since 7d --schedule nightly
    """
    if grep is not None:
        if follow or tail is not None:
            raise click.UsageError("--grep does not go with --follow or --tail.")
        _search(grep, run_id, output, **choices)
        return
    step, item = choices.pop("step"), choices.pop("item")
    if run_id is None or any(given(choices).values()):
        raise click.UsageError("Give RUN, or --grep to search. --since, --limit and the filters go with --grep.")
    _print_log(run_id, follow, output, step=step, item=item, tail=tail)


def _print_log(run_id: str, follow: bool, output: str, step: str | None, **part: int | None) -> None:
    client = connect()
    found = client.runs.get(run_id, value_limit=BRIEF)
    printer = LogPrinter([step] if step else [each["id"] for each in found["steps"]], part["item"])
    chunks: list[LogChunk] = []
    take = printer.write if output == "table" else chunks.append
    if follow and not found["finishedAt"]:
        warn_unless_ticking(client)
    event: Any
    ended: Any = found
    with reporting_waits(client, found):
        if follow:
            for name, event in client.runs.follow(found["id"], step=step, item=part["item"], tail=part["tail"]):
                if name == "log":
                    take(event)
                elif name == "step" and event["finishedAt"]:
                    printer.finish(event["id"])
                elif name == "end":
                    ended = event
        else:
            for chunk in client.runs.read_logs(found["id"], step=step, **part):
                take(chunk)
    show(chunks, output, lambda _: printer.finish())
    if output == "table" and ended["status"] != "succeeded":
        tell_outcome(ended)


def _search(
    grep: str,
    run_id: str | None,
    output: str,
    tags: tuple[str, ...],
    schedule: str | None,
    limit: int | None,
    **more: Any,
) -> None:
    client, limit = connect(), limit or _USUAL_LIMIT
    found = client.runs.search_logs(
        grep, run=run_id, tags=with_schedule(client, tags, schedule), limit=limit, on_gap=_tell_gap, **more
    )
    if output == "table":
        count = _print_lines(found)
    else:
        show(lines := list(found), output, print)
        count = len(lines)
    if count == limit:
        tell(f"These are the first {limit:,}. Raise --limit for more.")
    if not count:
        tell("No line matches.")
        click.get_current_context().exit(1)


def _tell_gap(gap: LogGap) -> None:
    log = f"{gap['runId']} {source_of(gap)}"
    tell(f"The log of {log} was truncated: {gap['dropped']:,} characters were dropped, and not searched.")


def _print_lines(lines: Iterable[LogLine]) -> int:
    count = 0
    for line in lines:
        count += 1
        write_verbatim(f"{line['runId']} {source_of(line)} | {plain(line['text'])}\n")
    return count
