"""`export` and `import`."""

import click

from onbeat.cli.connection import connect
from onbeat.cli.output import joined, output_option, show
from onbeat.cli.parameters import PATH
from onbeat.cli.terminal import tell, warn
from onbeat.core.wording import counted


@click.command()
@click.argument("file", type=PATH)
def export(file: str) -> None:
    """Write every definition to one private YAML file.

    It has workflows with their versions and files, signals, schedules, handlers, calendars and vars, and the names of
    secrets. Watermarks and events that have not run go along, but keys, runs and history do not.

    \b
    Example:
      onbeat export definitions.yaml
    """
    left = connect().export_to(file)
    tell(f"Wrote {file}. Secrets are in it by name only.")
    if left:
        runs = counted(left, "queued, delayed or running run")
        warn(f"It leaves behind {runs}. Let them end here, or start them again after the import.")


@click.command("import")
@click.argument("file", type=PATH)
@output_option
def import_(file: str, output: str) -> None:
    """Load an export into an empty installation, on any database.

    Ids, folders and pauses are kept. Nothing fires until `onbeat maintenance off`.

    \b
    Example:
      ONBEAT_DB=postgresql://db/onbeat onbeat import definitions.yaml
    """
    imported = connect().import_from(file)
    counts = joined(counted(count, key[:-1]) for key, count in imported.items() if isinstance(count, int))
    show(imported, output, lambda _: None)
    tell(f"Imported {counts}. No schedule fires until `onbeat maintenance off`.")
    if missing := imported["missingSecrets"]:
        warn(f"First set these with `onbeat secret set`: {', '.join(missing)}")
