"""Writing for people. Users' text is made harmless here, before any colour is added."""

import os
import sys
from typing import TextIO

import click


def plain(text: str) -> str:
    """One line, in which characters that would drive a terminal are spelled out."""
    if text.isprintable():
        return text
    return "".join(
        letter if letter.isprintable() else " " if letter.isspace() else ascii(letter)[1:-1] for letter in text
    )


def plain_lines(text: str) -> str:
    return "\n".join(plain(line.expandtabs()) for line in text.split("\n"))


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(text: str, colour: str | None = None) -> None:
    """A result, on stdout."""
    click.secho(plain_lines(text), fg=colour, color=has_colour(sys.stdout))


def tell(text: str, colour: str | None = None) -> None:
    """A remark, on stderr."""
    click.secho(plain_lines(text), fg=colour, err=True, color=has_colour(sys.stderr))


def warn(text: str) -> None:
    tell(text, "yellow")


def complain(text: str) -> None:
    tell(f"Error: {text}", "red")


def write_verbatim(text: str) -> None:
    """A log, a stored file or a document: UTF-8 on stdout, whatever the locale."""
    click.echo(text.encode(errors="replace"), nl=False)
