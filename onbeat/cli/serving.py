"""`dev`, `serve` and `worker`."""

from typing import Any

import click

from onbeat.core.durations import parse_duration


def _options(command: Any) -> Any:
    for option in (
        click.argument("paths", nargs=-1),
        click.option("--slots", type=int),
        click.option("--provides", multiple=True),
        click.option("--executor"),
        click.option("--grace", "grace_ms", type=parse_duration),
        click.option("--retention", "retention_ms", type=parse_duration),
    ):
        command = option(command)
    return command


def _run(paths: tuple[str, ...], serving: dict[str, Any] | None, work: str, settings: dict[str, Any]) -> None:
    from onbeat.server import serve
    from onbeat.server.config import Config

    given = {name: value for name, value in settings.items() if value}
    config = Config.from_environment(ticking=bool(serving), work=work, **given)
    serve.run(config, paths, serve.Serving(**serving) if serving else None)


@click.command()
@click.option("--port", default=4400)
@_options
def dev(paths: tuple[str, ...], port: int, **settings: Any) -> None:
    _run(paths, {"port": port, "dev": True}, "any", settings)


@click.command()
@click.option("--host", default="127.0.0.1")
@click.option("--port", default=4400)
@click.option("--no-worker", is_flag=True)
@_options
def serve(paths: tuple[str, ...], host: str, port: int, no_worker: bool, **settings: Any) -> None:
    _run(paths, {"host": host, "port": port}, "none" if no_worker else "any", settings)


@click.command()
@_options
def worker(paths: tuple[str, ...], **settings: Any) -> None:
    _run(paths, None, "any", settings)
