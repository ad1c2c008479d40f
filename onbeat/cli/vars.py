"""`var`."""

import click

from onbeat.cli.completion import var_names
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, show, show_list
from onbeat.cli.terminal import tell
from onbeat.cli.wording import clipped, relative

_name_argument = click.argument("name", shell_complete=var_names)


@click.group()
def var() -> None:
    """Keep settings that are not secret, which steps read as ${{ vars.NAME }}.

    \b
    Example:
      onbeat var set REGION eu-west-1
    """


@var.command("set")
@_name_argument
@click.argument("value")
@output_option
def set_var(name: str, value: str, output: str) -> None:
    """Store a var. Any key can read it.

    \b
    Examples:
      onbeat var set REGION eu-west-1
      onbeat var set RSYNC_FLAGS -- --archive
    """
    show(connect().vars.set(name, value), output, lambda _: tell(f"Stored {name}."))


@var.command("list")
@output_option
def list_vars(output: str) -> None:
    """List vars with their values, the last changed first.

    \b
    Example:
      onbeat var list
    """
    show_list(
        connect().vars.list(),
        output,
        {
            "NAME": lambda each: each["name"],
            "UPDATED": lambda each: relative(each["updatedAt"]),
            "VALUE": lambda each: clipped(each["value"], 80),
        },
        "No vars yet. Store one with `onbeat var set NAME VALUE`.",
    )


@var.command()
@_name_argument
def delete(name: str) -> None:
    """Delete a var.

    \b
    Example:
      onbeat var delete REGION
    """
    connect().vars.delete(name)
    tell(f"Deleted {name}.")
