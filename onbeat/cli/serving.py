"""`dev`, `serve`, `worker` and `reload`."""

from typing import TYPE_CHECKING, Any

import click

from onbeat.cli.parameters import PATH, app_python_option, given, together
from onbeat.cli.terminal import tell
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Conflict
from onbeat.core.names import check_name

if TYPE_CHECKING:
    from onbeat.server.process import ServerProcess

_port_option = click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=4400, help="0 picks a free port.  [default: 4400]"
)
_retention_option = click.option(
    "--retention", metavar="DURATION", help="How long finished runs, logs and ticks are kept.  [default: 30d]"
)
_executor_option = click.option(
    "--executor", type=click.Choice(["local", "celery"]), help="Where steps run. celery needs ONBEAT_BROKER."
)
_worker_options = together(
    click.argument("paths", metavar="[PATH]...", nargs=-1, type=PATH),
    app_python_option,
    click.option("--slots", metavar="N", type=click.IntRange(1, 100_000), help="Steps at once.  [default: 256]"),
    click.option(
        "--provides", metavar="CAP", multiple=True, help="A capability, in place of the default, polyglot. Repeatable."
    ),
    click.option("--grace", metavar="DURATION", help="How long running steps get at shutdown.  [default: 30s]"),
)


@click.command()
@_port_option
@_worker_options
@_retention_option
def dev(port: int, **flags: Any) -> None:
    """Start the ticker, a worker, the API and the console on loopback, and print a link that signs you in.

    The workflow files and Python apps in PATH are applied at start, and again on each save.

    \b
    Example:
      onbeat dev workflows/
    """
    _run(flags, {"port": port, "dev": True})


@click.command()
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="The address to listen on.")
@_port_option
@_worker_options
@click.option("--no-worker", is_flag=True, help="Execute no steps here; leave them to `onbeat worker`.")
@_executor_option
@_retention_option
def serve(host: str, port: int, no_worker: bool, **flags: Any) -> None:
    """Start the ticker, a worker, the API and the console.

    The workflow files and Python apps in PATH are applied at start. SIGTERM or Ctrl-C gives running steps the grace
    period, and a second signal stops them at once. SIGHUP does what `onbeat reload` does.

    \b
    Examples:
      onbeat serve
      onbeat serve workflows/ --host 0.0.0.0 --slots 32 --retention 90d
    """
    if not host.strip():  # an unset shell variable would otherwise mean every address
        raise click.UsageError("--host is empty. Give an address, such as 127.0.0.1, or 0.0.0.0 for all.")
    _run(flags, {"host": host, "port": port}, work="none" if no_worker else "any")


@click.command()
@_worker_options
@_executor_option
def worker(**flags: Any) -> None:
    """Execute steps from the database that a server uses. It does not tick, and has no API.

    It runs the signals of the Python apps in PATH. SIGHUP replaces it with the installed code, and interrupts no step.

    \b
    Example:
      ONBEAT_DB=postgresql://db.example/onbeat onbeat worker app.py --provides gpu --slots 2
    """
    _run(flags, None)


@click.command()
def reload() -> None:
    """Replace the running server with the installed code, and apply its paths again.

    No step is interrupted: the old code finishes those that it has begun. If the new code cannot start, or needs a
    migration, the old goes on and this command fails with the cause.

    \b
    Example:
      onbeat reload
    """
    from onbeat.cli.connection import running_server

    if not (client := running_server()):
        raise Conflict("no server is running in this home; start one with `onbeat serve`")
    with client:
        tell(f"Reloaded. Process {client.reload()['pid']} has taken over.")


def _run(flags: dict[str, Any], serving: dict[str, Any] | None, work: str = "any") -> None:
    settings = given(flags)
    paths = settings.pop("paths", [])
    for name in ("grace", "retention"):
        if name in settings:
            settings[f"{name}_ms"] = parse_duration(settings.pop(name))
    if "provides" in settings:
        settings["provides"] = tuple(check_name(name, "capability") for name in settings["provides"])

    from onbeat.server.process import ServerProcess

    # Closing its terminal ends `dev`.
    with ServerProcess(hangup_reloads=not (serving and serving.get("dev"))) as process:
        _run_in(process, settings | {"work": work}, paths, serving)


def _run_in(
    process: "ServerProcess", settings: dict[str, Any], paths: list[str], serving: dict[str, Any] | None
) -> None:
    from onbeat.sdk.collect import interpreter_path
    from onbeat.server.config import Config
    from onbeat.server.serve import Serving, run

    if "python" in settings and not paths:
        raise click.UsageError("--python goes with the PATH of a Python app.")
    (serving or settings)["python"] = interpreter_path(settings.pop("python", None))
    config = Config.from_environment(ticking=serving is not None, **settings)
    run(config, paths, Serving(**serving) if serving else None, process)
