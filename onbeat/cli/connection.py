"""Finds the API: a remote server, the one in the home, or else one inside this process."""

import os
from typing import Literal

import click

from onbeat.core.home import default_home, server_uses
from onbeat.sdk.client import Client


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
    """A client that lasts as long as the command."""
    context = click.get_current_context()
    if client := running_server():
        return context.with_resource(client)
    from onbeat.server.config import Config
    from onbeat.server.embedded import Embedded

    return context.with_resource(Embedded(Config.from_environment(work=work))).client
