"""The `onbeat` command, which loads a subcommand's module only when it is used."""

from importlib import import_module

import click

from onbeat.core.errors import OnbeatError

_COMMANDS = {"run": "run", "dev": "serving", "serve": "serving", "worker": "serving"}


class _Root(click.Group):
    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"onbeat.cli.{_COMMANDS[name]}"), name) if name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except OnbeatError as error:
            raise click.ClickException(error.message) from None


main = _Root("onbeat")
