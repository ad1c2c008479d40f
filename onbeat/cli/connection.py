"""Finds the API: a remote server, the one in the home, or else one inside this process."""

import os
from typing import Literal

import click

from onbeat.cli.terminal import warn
from onbeat.core.errors import Forbidden
from onbeat.core.home import default_home, server_uses
from onbeat.sdk.client import Client

_IS_EMBEDDED = "onbeat.embedded"


def running_server() -> Client | None:
    if os.environ.get("ONBEAT_URL"):
        return Client()
    home = default_home()
    client = Client(home=home)
    if client.transport.is_reachable() and server_uses(home, os.environ.get("ONBEAT_DB")):
        return client
    client.close()
    return None


def connect(work: Literal["none", "own"] = "none") -> Client:
    """A client that lasts as long as the command. With no server, "own" executes the runs started through it."""
    context = click.get_current_context()
    if client := running_server():
        return context.with_resource(client)
    from onbeat.cli.embedding import embedded_client

    context.meta[_IS_EMBEDDED] = True
    return context.with_resource(embedded_client(work))


def is_embedded() -> bool:
    return _IS_EMBEDDED in click.get_current_context().meta


def warn_unless_ticking(client: Client, *, about_schedules: bool = False) -> bool:
    """True if something is ticking. It need not be the server that answers: others may share the database."""
    try:
        status = client.status()
    except Forbidden:  # a narrow key is not told
        return True
    if about_schedules and status["maintenance"]:
        warn("Maintenance is on, so no schedule fires. End it with `onbeat maintenance off`.")
    if not status["ticking"]:
        effect = "no schedule fires" if about_schedules else "runs wait unless a worker is up"
        warn(f"Nothing is ticking, so {effect}. Start `onbeat serve` (or `onbeat dev`).")
    return status["ticking"]
