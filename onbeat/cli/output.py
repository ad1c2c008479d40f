"""Results as tables, JSON or YAML."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click
import msgspec
from rich.cells import cell_len

from onbeat.cli.terminal import has_colour, plain, tell, write_verbatim
from onbeat.core.limits import BRIEF

T = TypeVar("T")

_COLOURS = {
    **dict.fromkeys(["succeeded", "triggered", "active", "added", "published"], "green"),
    **dict.fromkeys(["failed", "failing", "errored", "removed"], "red"),
    **dict.fromkeys(["cancelled", "skipped", "held", "paused", "updated"], "yellow"),
    **dict.fromkeys(["running", "queued"], "cyan"),
}
_STATE_COLUMNS = {"STATE", "STATUS", "OUTCOME", "ACTION", "LAST TICK"}

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"], case_sensitive=False),
    default="table",
    help="How to print the result.",
)


def colour_of(state: str) -> str | None:
    return _COLOURS.get(state.partition(" ")[0].partition(":")[0])


def show(result: T, output: str, for_people: Callable[[T], object]) -> None:
    if output == "json":
        write_verbatim(pretty_json(result))
    elif output == "yaml":
        from onbeat.core.yaml_output import to_yaml

        write_verbatim(to_yaml(result))
    else:
        for_people(result)


def value_limit_for(output: str) -> int | None:
    """Tables show no large values, so those need not be fetched."""
    return BRIEF if output == "table" else None


def show_list(items: Sequence[T], output: str, columns: Mapping[str, Callable[[T], object]], if_empty: str) -> None:
    show(items, output, lambda _: print_table(items, columns) if items else tell(if_empty))


def pretty_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"


def print_table(items: Sequence[T], columns: Mapping[str, Callable[[T], object]]) -> None:
    """No cell is cut short, and an empty column is left out. rich's own table takes seconds for a long list."""
    coloured = has_colour(sys.stdout)
    laid_out = []
    for heading, read in columns.items():
        cells = [_text(read(item)) for item in items]
        if not any(cells):
            continue
        cells = [heading, *(cell or "-" for cell in cells)]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        if coloured and heading in _STATE_COLUMNS:
            cells = [click.style(cell, fg=colour_of(cell)) for cell in cells]
        if coloured:
            cells[0] = click.style(heading, bold=True)
        # One very long cell pushes its own row aside, and not every other.
        widest = max(width for width in widths if width <= 60)
        laid_out.append([cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)])
    click.echo("\n".join("  ".join(row).rstrip() for row in zip(*laid_out, strict=True)), color=True)


def print_fields(fields: Mapping[str, object]) -> None:
    """One record, less the fields that are not set."""
    coloured = has_colour(sys.stdout)
    shown = {label: text for label, value in fields.items() if (text := _text(value))}
    width = max(map(len, shown))
    for label, text in shown.items():
        colour = colour_of(text) if label.upper() in _STATE_COLUMNS else None
        click.echo(f"{click.style(label.ljust(width), bold=True)}  {click.style(text, fg=colour)}", color=coloured)


def joined(parts: Iterable[object], separator: str = ", ") -> str:
    """The parts that are set."""
    return separator.join(str(part) for part in parts if part)


def _text(value: object) -> str:
    return "" if value is None else plain(str(value))
