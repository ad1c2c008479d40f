"""`workflow` and `apply`."""

import os
import re
from collections import Counter
from functools import partial

import click

from onbeat.api.records import Applied, Diff, VersionDetail
from onbeat.cli.bodies import naming, place_of
from onbeat.cli.completion import workflow_names
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.output import joined, output_option, print_fields, print_table, show, show_list
from onbeat.cli.parameters import PATH, app_python_option, read_file
from onbeat.cli.terminal import say, tell, warn, write_verbatim
from onbeat.cli.wording import as_json, clipped, relative

_name_argument = click.argument("name", shell_complete=workflow_names)
_force_option = click.option("--force", is_flag=True, help="Publish even if the new schema rejects a user's input.")
_VERSION = re.compile(r"(?:(.*)@)?v?([0-9]{1,9})")


@click.group()
def workflow() -> None:
    """Store, publish and compare versions of workflows. NAME means the published version, and NAME@3 version 3.

    \b
    Examples:
      onbeat workflow set deploy deploy.yaml --publish
      onbeat run -w deploy
    """


@workflow.command("set")
@_name_argument
@click.argument("file", type=PATH)
@click.option("--publish", is_flag=True, help="Also make it the version that NAME means.")
@click.option(
    "--if-latest", type=click.IntRange(0), metavar="V", help="Refuse unless V is still the latest version (0: none)."
)
@_force_option
@output_option
def set_workflow(name: str, file: str, publish: bool, if_latest: int | None, force: bool, output: str) -> None:
    """Store a pipeline or graph as the next version.

    \b
    Example:
      onbeat workflow set deploy deploy.yaml --publish
    """
    text, (folder, filename), client = read_file(file), place_of(file), connect()
    with naming(file):
        stored = client.workflows.set(
            name,
            body=text,
            file=filename,
            folder=None if client.is_remote else folder,
            publish=publish,
            force=force,
            ifLatest=if_latest,
        )
    version = f"{stored['name']}@{stored['version']}"
    show(stored, output, lambda _: say(version))
    what = "Stored" if stored["created"] else "No new version, as the newest has this content"
    state = "It is published." if stored["published"] else f"To publish it: onbeat workflow publish {version}"
    tell(f"{what}. {state}")
    for note in stored["notes"]:
        warn(f"Note: {note}")


@workflow.command()
@click.argument("version", metavar="NAME@V", shell_complete=workflow_names)
@_force_option
@output_option
def publish(version: str, force: bool, output: str) -> None:
    """Choose the version that NAME means.

    An earlier one rolls back. Runs in progress keep the version that they started with.

    \b
    Example:
      onbeat workflow publish deploy@3
    """
    parts = _VERSION.fullmatch(version)
    if not parts or not parts[1]:
        raise click.UsageError("Name a version, such as deploy@3; `onbeat workflow versions NAME` lists them.")
    published = connect().workflows.publish(parts[1], int(parts[2]), force=force)
    show(published, output, lambda _: tell(f"Published {published['name']}@{published['version']}."))


@workflow.command("list")
@output_option
def list_workflows(output: str) -> None:
    """List workflows, the last changed first.

    \b
    Example:
      onbeat workflow list -o json
    """
    show_list(
        connect().workflows.list(),
        output,
        {
            "NAME": lambda each: each["name"],
            "PUBLISHED": lambda each: each["published"] or "none",
            "LATEST": lambda each: each["latest"],
            "UPDATED": lambda each: relative(each["updatedAt"]),
            "SOURCE": lambda each: each["source"],
            "DESCRIPTION": lambda each: clipped(each["description"], 80),
        },
        "No workflows yet. Store one with `onbeat workflow set NAME FILE --publish`.",
    )


@workflow.command()
@click.argument("name", metavar="NAME[@V]", shell_complete=workflow_names)
@click.option("--body", is_flag=True, help="Print only the stored file.")
@output_option
def get(name: str, body: bool, output: str) -> None:
    """Show a version and its steps.

    \b
    Example:
      onbeat workflow get deploy@2 --body > deploy.yaml
    """
    found = connect().workflows.get(name)
    if body:
        write_verbatim(found["body"])
    else:
        show(found, output, _print_version)


@workflow.command()
@_name_argument
@output_option
def versions(name: str, output: str) -> None:
    """List a workflow's versions, newest first.

    \b
    Example:
      onbeat workflow versions deploy
    """
    show_list(
        connect().workflows.versions(name),
        output,
        {
            "VERSION": lambda each: f"{each['name']}@{each['version']}",
            "STATE": lambda each: "published" if each["published"] else None,
            "CREATED": lambda each: relative(each["createdAt"]),
            "BY": lambda each: each["createdBy"],
            "DESCRIPTION": lambda each: clipped(each["description"], 80),
        },
        "It has no versions.",
    )


@workflow.command()
@_name_argument
@click.argument("compared", metavar="[OLD [NEW]]", nargs=-1)
@output_option
def diff(name: str, compared: tuple[str, ...], output: str) -> None:
    """Compare two versions.

    NEW is by default the latest, and OLD the one before it.

    \b
    Examples:
      onbeat workflow diff deploy
      onbeat workflow diff deploy 1 3
      onbeat workflow diff deploy@1 deploy@3
    """
    name, pinned, first = name.partition("@")
    matches = [_VERSION.fullmatch(each) for each in ((first, *compared) if pinned else compared)]
    numbers = [int(parts[2]) for parts in matches if parts and parts[1] in (None, "", name)]
    if len(numbers) != len(matches) or len(numbers) > 2:
        raise click.UsageError("Give at most two versions of one workflow, such as: deploy 1 3.")
    show(connect().workflows.diff(name, *numbers), output, _print_diff)


@workflow.command()
@_name_argument
@click.option("--force", is_flag=True, help="Even if a handler, a parent or a schedule that runs after it needs it.")
def delete(name: str, force: bool) -> None:
    """Delete a workflow with all its versions.

    Its schedules are paused, and its runs stay readable.

    \b
    Example:
      onbeat workflow delete deploy
    """
    connect().workflows.delete(name, force=force)
    tell(f"Deleted {name}. Any schedule that ran it is now paused.")


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--prune", is_flag=True, help="Remove what files under these paths once defined, and no longer do.")
@click.option("--force", is_flag=True, help="Take over names from other files, and publish despite users' input.")
@click.option("--with-files", is_flag=True, help="Also send the files that git tracks there. Each run gets a copy.")
@app_python_option
@output_option
def apply(
    paths: tuple[str, ...], dry_run: bool, prune: bool, force: bool, with_files: bool, python: str | None, output: str
) -> None:
    """Publish the workflow files and Python apps in PATH, and sync the schedules that they define.

    Vars, calendars and handlers come from a file that you name, and in a folder from onbeat.yaml and *.onbeat.yaml.

    A refusal changes nothing, and it can be repeated. Ids, deadlines and pauses survive it.

    \b
    Example:
      onbeat apply workflows/ --prune --dry-run
    """
    from onbeat.sdk.apply_warnings import left_over_warnings, missing_warnings

    client = connect()
    applied = client.apply(*paths, dry_run=dry_run, prune=prune, force=force, with_files=with_files, python=python)
    show(applied, output, partial(_print_changes, lists_files=dry_run))
    counts = Counter(change["action"] for change in applied["changes"])
    summary = joined(f"{count:,} {action}" for action, count in counts.items())
    tell((summary or "No workflow file or Python app was found") + (". This was a dry run." if dry_run else "."))
    has_bodies = any(each["subject"] in ("workflow", "signal", "handler") for each in applied["changes"])
    if client.is_remote and has_bodies and not with_files:
        tell("Scripts, Python apps and other files were not sent; --with-files sends those that git tracks.")
    left_over = left_over_warnings(applied["leftOver"], paths, python, with_files=with_files)
    for line in missing_warnings(applied["missing"]) + left_over:
        warn(line)
    if not dry_run and any(change["subject"] == "schedule" for change in applied["changes"]):
        warn_unless_ticking(client, about_schedules=True)


def _print_changes(applied: Applied, lists_files: bool) -> None:
    here = os.getcwd() + os.sep
    if lists_files and applied["files"]:
        print_table(applied["files"], {"WOULD BE SENT": lambda path: path.removeprefix(here)})
        click.echo()
    if changes := [change for change in applied["changes"] if change["action"] != "unchanged"]:
        print_table(
            changes,
            {
                "ACTION": lambda change: change["action"],
                "WHAT": lambda change: change["subject"],
                "NAME": lambda change: change["name"],
                "FILE": lambda change: change["source"].removeprefix(here),
            },
        )


def _print_version(found: VersionDetail) -> None:
    print_fields(
        {
            "Workflow": f"{found['name']}@{found['version']}",
            "State": "published" if found["published"] else "not published",
            "Description": found["description"],
            "Folder": found["folder"],
            "Input schema": as_json(found["inputSchema"]),
            "Created": f"{relative(found['createdAt'])} by {found['createdBy']}",
        }
    )
    click.echo()
    print_table(
        found["steps"],
        {
            "STEP": lambda step: step["id"],
            "KIND": lambda step: step["kind"],
            "NEEDS": lambda step: ", ".join(step["needs"]),
            "NAME": lambda step: step["name"],
        },
    )


def _print_diff(found: Diff) -> None:
    if not found["diff"]:
        same = found["old"] == found["new"]
        tell(f"There is only version {found['new']} to compare." if same else "These versions have the same text.")
    for line in found["diff"].splitlines():
        say(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
