"""Following a run until it ends, and cancelling it on a signal."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import click

from onbeat.api.records import Run, RunDetail, StepChange
from onbeat.cli.connection import is_embedded
from onbeat.cli.log_lines import LogPrinter
from onbeat.cli.output import colour_of, joined, pretty_json, show, value_limit_for
from onbeat.cli.terminal import tell, warn, write_verbatim
from onbeat.cli.wording import took
from onbeat.core.errors import Conflict, OnbeatError
from onbeat.core.limits import BRIEF
from onbeat.sdk.client import Client

_LONGEST_PAUSE_SECONDS = 30.0


def run_in_foreground(client: Client, start: Callable[[], RunDetail], output: str) -> NoReturn:
    """The run belongs to this command: a signal cancels it, and a second one ends the wait for it to stop."""
    cancels: SimpleQueue[bool] = SimpleQueue()
    with _signals_to(cancels):
        run = start()
        with reporting_waits(client, run, cancels):
            if output == "table":
                with _reader_may_leave():
                    _show_live(client, run)
            run = client.runs.wait(run["id"], value_limit=value_limit_for(output))
    conclude(run, output)


def conclude(run: RunDetail, output: str) -> NoReturn:
    with _reader_may_leave():
        show(run, output, tell_outcome)
    click.get_current_context().exit(0 if run["status"] == "succeeded" else 1)


def tell_outcome(run: Run) -> None:
    tell(f"{run['id']} {_outcome(run)}", colour_of(run["status"]))


def _outcome(work: Run | StepChange) -> str:
    if work["status"] in ("queued", "running"):
        return f"is still {work['status']}"
    summary = joined([work["status"], took(work)], " in " if work["status"] == "succeeded" else " after ")
    return joined([summary, work["error"]], ": ")


@contextmanager
def reporting_waits(client: Client, run: RunDetail, cancels: SimpleQueue[bool] | None = None) -> Iterator[None]:
    """While the caller waits, a thread says what holds the run up, and cancels it if `cancels` gets True."""
    orders = cancels or SimpleQueue()
    thread = threading.Thread(target=_report_waits, args=(client, run["id"], orders), daemon=True)
    thread.start()
    try:
        yield
    finally:
        orders.put(False)
        thread.join(5)


def _report_waits(client: Client, run_id: str, orders: SimpleQueue[bool]) -> None:
    pause, told = 0.5, None
    with suppress(OSError):  # the reader of stderr has left
        while True:
            try:
                if orders.get(timeout=pause):
                    _cancel(client, run_id)
                return
            except Empty:
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            with suppress(OnbeatError):  # the caller meets the same error
                if (awaited := client.runs.get(run_id, value_limit=BRIEF)["waitingFor"]) not in (None, told):
                    warn(f"{run_id} is waiting for {awaited}.")
                    told = awaited


def _cancel(client: Client, run_id: str) -> None:
    try:
        client.runs.cancel(run_id)
    except Conflict:
        return  # it has just ended
    except OnbeatError as error:
        warn(f"{run_id} was not cancelled: {error.message}")
    else:
        warn(f"Cancelling {run_id}. Press Ctrl-C again not to wait for it.")


@contextmanager
def _signals_to(cancels: SimpleQueue[bool]) -> Iterator[None]:
    is_first = True

    def on_signal(*_details: object) -> None:
        nonlocal is_first
        if not is_first:
            raise KeyboardInterrupt
        is_first = False
        cancels.put(True)

    numbers = [signal.SIGINT, signal.SIGTERM]
    # A server's run outlives a closed terminal. This process's own would be left with nobody to stop it.
    if is_embedded() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _reader_may_leave() -> Iterator[None]:
    """`| head` ends the showing, and not the run."""
    try:
        yield
    except BrokenPipeError:
        with open(os.devnull, "w") as nowhere:
            for stream in (sys.stdout, sys.stderr):
                try:
                    stream.flush()
                except BrokenPipeError:
                    os.dup2(nowhere.fileno(), stream.fileno())


def _show_live(client: Client, run: RunDetail) -> None:
    printer = LogPrinter([step["id"] for step in run["steps"]])
    has_several_steps, announced = len(run["steps"]) > 1, set[str]()

    def announce(step: str) -> None:
        if has_several_steps and step not in announced:
            announced.add(step)
            tell(f"{step}: running", colour_of("running"))

    event: Any
    for name, event in client.runs.follow(run["id"]):
        if name == "log":
            announce(event["step"])  # its first lines may come before the news of its start
            printer.write(event)
        elif name == "step" and event["status"] == "running":
            announce(event["id"])
        elif name == "step" and (news := _news(event, has_several_steps)):
            printer.finish(event["id"])
            tell(news, "yellow" if event["status"] == "queued" else colour_of(event["status"]))
        elif name == "end":
            printer.finish()
            # A command's output is its stdout, which the log has shown.
            if event["output"] is not None and not _is_from_command(event["output"]):
                printer.start_line()
                write_verbatim(pretty_json(event["output"]))


def _is_from_command(output: Any) -> bool:
    results = output if isinstance(output, list) and output else [output]
    return all(isinstance(result, dict) and {"exit_code", "stdout"} <= result.keys() for result in results)


def _news(step: StepChange, has_several_steps: bool) -> str | None:
    name, status, attempts = step["id"], step["status"], step["attempts"]
    if status == "queued" and step["error"]:
        return f"{name}: attempt {attempts} failed, and will be retried: {step['error']}"
    if status in ("pending", "queued") or not has_several_steps:
        return None
    return f"{name}: {_outcome(step)}"
