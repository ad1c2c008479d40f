"""A run's log on stdout: as it was written, or line by line behind the name of each step."""

import sys
from collections import defaultdict
from collections.abc import Sequence

import click

from onbeat.api.records import LogChunk, LogGap, LogLine
from onbeat.cli.terminal import has_colour, plain, write_verbatim


def source_of(log: LogChunk | LogGap | LogLine) -> str:
    item = "" if log["item"] is None else f"[{log['item']}]"
    return plain(log["step"]) + item + (f" #{log['attempt']}" if log["attempt"] > 1 else "")


class LogPrinter:
    def __init__(self, step_ids: Sequence[str], item: int | None = None) -> None:
        self._item = item
        self._is_single = len(step_ids) == 1
        self._width = min(24, max(map(len, step_ids), default=0))
        self._coloured = has_colour(sys.stdout)
        # The start of a line whose end has not come yet, by step and then by prefix.
        self._unfinished: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._is_mid_line = False

    def write(self, chunk: LogChunk) -> None:
        if self._is_single and chunk["item"] == self._item:
            write_verbatim(chunk["text"])
            self._is_mid_line = not chunk["text"].endswith("\n")
            return
        prefix, unfinished = self._prefix(chunk), self._unfinished[chunk["step"]]
        *lines, rest = (unfinished.pop(prefix, "") + chunk["text"]).split("\n")
        if rest:
            unfinished[prefix] = rest
        write_verbatim("".join(f"{prefix}{line}\n" for line in lines))

    def finish(self, step: str | None = None) -> None:
        """Print the last, unended lines of one step or of all, and leave a terminal's cursor on a fresh line."""
        for ended in list(self._unfinished) if step is None else [step]:
            write_verbatim("".join(f"{prefix}{rest}\n" for prefix, rest in self._unfinished.pop(ended, {}).items()))
        if self._is_mid_line and sys.stdout.isatty():
            click.echo(err=True)
            self._is_mid_line = False

    def start_line(self) -> None:
        if self._is_mid_line:
            write_verbatim("\n")
            self._is_mid_line = False

    def _prefix(self, chunk: LogChunk) -> str:
        prefix = f"{source_of(chunk):{self._width}} | "
        return click.style(prefix, fg="cyan") if self._coloured else prefix
