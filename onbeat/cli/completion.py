"""Shell completion: the script, and the names that a running server knows."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import click

from onbeat.cli.connection import running_server
from onbeat.cli.terminal import write_verbatim
from onbeat.core.errors import OnbeatError
from onbeat.core.limits import BRIEF
from onbeat.sdk.client import Client

_Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(names: Callable[[Client, str], Iterable[str]]) -> _Completer:
    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        # Opening the database for a key press would be too slow, and an error would garble the prompt.
        with suppress(OnbeatError, OSError):
            if client := running_server():
                with client:
                    return [name for name in names(client, typed) if name.startswith(typed)]
        return []

    return complete


def _schedules(client: Client, typed: str) -> Iterable[str]:
    for schedule in client.schedules.list(search=typed or None, limit=1000):
        name = schedule["name"]
        yield name if name and name.startswith(typed) else schedule["id"]


schedule_names = _completer(_schedules)
workflow_names = _completer(lambda client, _: (workflow["name"] for workflow in client.workflows.list()))
handler_names = _completer(lambda client, _: (handler["name"] for handler in client.handlers.list()))
calendar_names = _completer(lambda client, _: (calendar["name"] for calendar in client.calendars.list()))
secret_names = _completer(lambda client, _: (secret["name"] for secret in client.secrets.list()))
var_names = _completer(lambda client, _: (var["name"] for var in client.vars.list()))
key_names = _completer(lambda client, _: (key["name"] for key in client.keys.list()))
run_ids = _completer(lambda client, _: (run["id"] for run in client.runs.list(limit=50, value_limit=BRIEF)))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and, while a server is up, names.

    \b
    Examples:
      onbeat completion bash >> ~/.bashrc
      onbeat completion fish > ~/.config/fish/completions/onbeat.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    write_verbatim(completer(context.find_root().command, {}, "onbeat", "_ONBEAT_COMPLETE").source() + "\n")
