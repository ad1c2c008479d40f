"""The command line: a client of the API, with no rules of its own."""

from onbeat.cli.root import main

__all__ = ["main"]
