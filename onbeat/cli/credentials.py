"""`secret` and `key`."""

import re
import sys
from typing import get_args

import click

from onbeat.api.records import Scope
from onbeat.cli.completion import key_names, secret_names
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, show, show_list
from onbeat.cli.parameters import read_stdin
from onbeat.cli.terminal import say, tell
from onbeat.cli.wording import relative
from onbeat.core.errors import Invalid


@click.group()
def secret() -> None:
    """Keep encrypted values, which steps read as ${{ secrets.NAME }}.

    \b
    Example:
      onbeat secret set SHOP_TOKEN < token.txt
    """


# Extra arguments are taken here, because click's own refusal would print the value.
@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name", shell_complete=secret_names)
@click.pass_context
def set_secret(context: click.Context, name: str) -> None:
    """Store a secret.

    The value comes from stdin, less one final newline, or on a terminal from a hidden prompt.

    \b
    Examples:
      onbeat secret set SHOP_TOKEN
      printenv TOKEN | onbeat secret set SHOP_TOKEN
    """
    if context.args or "=" in name:
        context.fail("Give only the name. The value comes from stdin or a prompt, so that no shell history holds it.")
    value = _read_secret(name)
    connect().secrets.set(name, value)
    tell(f"Stored. Steps read it as ${{{{ secrets.{name} }}}}.")


def _read_secret(name: str) -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, err=True))
    try:
        value = re.sub(r"\r?\n\Z", "", read_stdin().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid("the value is not UTF-8 text; encode it first, such as with base64") from None
    if not value:
        raise Invalid(f"stdin was empty; pipe the value in, such as: printenv TOKEN | onbeat secret set {name}")
    return value


@secret.command("list")
@output_option
def list_secrets(output: str) -> None:
    """List the names of secrets. No command shows a value.

    \b
    Example:
      onbeat secret list
    """
    show_list(
        connect().secrets.list(),
        output,
        {"NAME": lambda each: each["name"], "UPDATED": lambda each: relative(each["updatedAt"])},
        "No secrets yet. Store one with `onbeat secret set NAME`.",
    )


@secret.command()
@click.argument("name", shell_complete=secret_names)
@click.option("--unmask", is_flag=True, help="Stop masking its values, also if it was deleted before.")
def delete(name: str, unmask: bool) -> None:
    """Delete a secret. Its values stay masked.

    \b
    Example:
      onbeat secret delete SHOP_TOKEN
    """
    connect().secrets.delete(name, unmask=unmask)
    tell(f"Deleted {name}.")


@click.group()
def key() -> None:
    """Manage keys for the API and the console. Commands on the server's own machine need none.

    \b
    Example:
      onbeat key create ci --scope run
    """


@key.command()
@click.argument("name")
@click.option(
    "--scope",
    required=True,
    type=click.Choice(get_args(Scope)),
    help="read looks; run also starts, cancels and retries stored work; admin does everything.",
)
@click.option(
    "--only",
    metavar="TARGET",
    multiple=True,
    help="With run: start and schedule only this workflow or signal, and see only what this key made. Repeatable.",
)
@output_option
def create(name: str, scope: Scope, only: tuple[str, ...], output: str) -> None:
    """Make a key, and print it this once.

    \b
    Examples:
      onbeat key create ci --scope run
      onbeat key create shop --scope run --only bill --only remind
    """
    made = connect().keys.create(name, scope, only=only or None)
    show(made, output, lambda _: say(made["key"]))
    tell("Keep it now: it cannot be shown again. Clients take it as ONBEAT_KEY.")


@key.command("list")
@output_option
def list_keys(output: str) -> None:
    """List the names and scopes of keys.

    \b
    Example:
      onbeat key list
    """
    show_list(
        connect().keys.list(),
        output,
        {
            "NAME": lambda each: each["name"],
            "SCOPE": lambda each: each["scope"],
            "ONLY": lambda each: ", ".join(each["only"] or ()),
            "CREATED": lambda each: relative(each["createdAt"]),
        },
        "No keys yet. Make one with `onbeat key create NAME --scope read`.",
    )


@key.command()
@click.argument("name", shell_complete=key_names)
def revoke(name: str) -> None:
    """Stop a key from working, at once.

    \b
    Example:
      onbeat key revoke ci
    """
    connect().keys.revoke(name)
    tell(f"Revoked {name}.")
