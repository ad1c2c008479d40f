"""The `onbeat` command. It loads a subcommand only when it is used, and turns every failure into a short message."""

import io
import os
import sys
import textwrap
from importlib import import_module
from keyword import iskeyword
from typing import Any, NoReturn

import click

from onbeat import __version__
from onbeat.cli.repeats import refuse_repeats
from onbeat.cli.terminal import complain, tell
from onbeat.core.errors import OnbeatError
from onbeat.core.garbage import collect_rarely

# Each command's module and summary, so that the help needs none of the modules.
_SECTIONS = {
    "Run": {
        "run": ("runs", "Run a script, pipeline, workflow or node, and watch it."),
        "logs": ("logs", "Print or follow a run's log, or search logs."),
        "runs": ("runs", "List, inspect, wait for, cancel and retry runs."),
    },
    "Define": {
        "schedule": ("schedules", "Run something on an interval or a cron expression."),
        "calendar": ("calendars", "Say which days are closed, for schedules."),
        "workflow": ("workflows", "Store, publish and compare versions of workflows."),
        "handler": ("handlers", "Run something when an event happens, such as a failure."),
        "secret": ("credentials", "Keep encrypted values for steps to use."),
        "var": ("vars", "Keep settings that are not secret, for steps to use."),
        "validate": ("validate", "Check files without storing or running them."),
        "schema": ("schema", "Print the JSON Schema of files, for an editor."),
        "apply": ("workflows", "Publish workflow files and Python apps, with their schedules."),
    },
    "Operate": {
        "dev": ("serving", "Start everything on this machine, and reload files on save."),
        "serve": ("serving", "Start the ticker, a worker, the API and the console."),
        "worker": ("serving", "Start a worker alone."),
        "reload": ("serving", "Replace the server with the installed code, interrupting nothing."),
        "status": ("operations", "Show what is running, waiting and failing."),
        "key": ("credentials", "Manage keys for the API and the console."),
        "audit": ("audit", "Show who changed what, and when."),
        "maintenance": ("operations", "Stop or restart all ticking."),
        "backup": ("operations", "Copy the home to one file."),
        "restore": ("operations", "Fill an empty home from a backup."),
        "export": ("exports", "Write every definition to one file."),
        "import": ("exports", "Load an export into an empty installation, on any database."),
        "completion": ("completion", "Print the script that completes commands in a shell."),
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, (module, _) in section.items()}
_INTERRUPTED = 130


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        attribute = f"{name}_" if iskeyword(name) else name
        return getattr(import_module(f"onbeat.cli.{_MODULES[name]}"), attribute) if name in _MODULES else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from onbeat.core.names import did_you_mean

            ctx.fail(f"No such command {args[0]!r}.{did_you_mean(args[0], _MODULES)}")
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            refuse_repeats(ctx, name, command, rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", summary) for name, (_, summary) in section.items()])

    def main(self, args: Any = None, prog_name: str | None = None, *_more: Any, **settings: Any) -> NoReturn:
        collect_rarely()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            sys.exit(super().main(args, "onbeat", standalone_mode=False, **settings) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.UsageError as error:
            _explain_usage(error)
            sys.exit(error.exit_code)
        except (click.Abort, KeyboardInterrupt):
            sys.exit(_INTERRUPTED)
        except Exception as error:
            if os.environ.get("ONBEAT_DEBUG"):
                raise
            complain(_message(error))
            sys.exit(1)


def _explain_usage(error: click.UsageError) -> None:
    message = " ".join(error.format_message().split())
    if "extra argument" in message:
        message = (
            f"{textwrap.shorten(message, 100, placeholder=' ...)')}. Put quotes around a value that holds spaces or *."
        )
    complain(message)
    tell(f"See `{error.ctx.command_path if error.ctx else 'onbeat'} --help`.")


def _message(error: Exception) -> str:
    if isinstance(error, OnbeatError):
        return error.message
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    cause = str(error).partition("\n")[0][:300]
    return f"unexpected {type(error).__name__}: {cause}\nRun it again with ONBEAT_DEBUG=1 to see where."


@click.group("onbeat", cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="onbeat %(version)s")
def main() -> None:
    """A small, durable workflow engine, with a scheduler that accounts for every tick.

    \b
    Examples:
      onbeat run backup.sh
      onbeat schedule create backup.sh --name nightly --cron '0 2 * * *' --tz Europe/Berlin
      onbeat serve

    State is kept in ONBEAT_HOME. ONBEAT_DB names another database, and ONBEAT_URL with ONBEAT_KEY a remote server.
    """
