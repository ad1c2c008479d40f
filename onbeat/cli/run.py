"""`run`."""

import os
from typing import Any

import click

from onbeat.cli.connection import connect
from onbeat.core.text import read_text
from onbeat.core.values import from_json, to_json


@click.command()
@click.argument("file")
@click.option("--input", "given", default="{}")
@click.option("--detach", is_flag=True)
@click.option("-o", "output")
def run(file: str, given: str, detach: bool, output: str | None) -> None:
    client = connect("none" if detach else "own")
    folder, name = os.path.split(os.path.abspath(file))
    kind: Any = "pipeline" if file.endswith((".yaml", ".yml", ".json")) else "script"
    record = client.runs.start(kind=kind, body=read_text(file), target=name, folder=folder, input=from_json(given))
    if detach:
        click.echo(record["id"])
        return
    record = client.runs.wait(record["id"])
    click.echo(to_json(record) if output else "".join(chunk["text"] for chunk in client.runs.logs(record["id"])))
    raise SystemExit(record["status"] != "succeeded")
