"""`schema`."""

import click

from onbeat.cli.output import pretty_json


@click.command()
def schema() -> None:
    """Print the JSON Schema of onbeat's files, with the connectors that are installed here.

    \b
    For completion in an editor, save it and start each YAML file with this line:
      # yaml-language-server: $schema=onbeat.schema.json

    \b
    Example:
      onbeat schema > onbeat.schema.json
    """
    from onbeat.server.apply.schema import file_schema
    from onbeat.workflows.kinds.registry import installed_kinds

    click.echo(pretty_json(file_schema(installed_kinds())), nl=False)
