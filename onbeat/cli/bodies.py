"""The flags that say what to run, and the request fields that they stand for."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import click
import msgspec

from onbeat.api.records import Body, Priority
from onbeat.cli.completion import workflow_names
from onbeat.cli.parameters import PATH, STDIN, JsonObject, given, read_file, together
from onbeat.core.errors import Invalid, InvalidFile, OnbeatError
from onbeat.core.text import WORKFLOW_SUFFIXES

_JSON_OBJECT = re.compile(r'\s*\{\s*(?:"[^"\n]*"\s*:|\}\s*$)')
_JSON_WORKFLOW = re.compile(r'"(?:steps|nodes)"\s*:')
_CHOICES = "a FILE, -w WORKFLOW or --node KIND"


def _variables(_context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    variables: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{pair[:60]!r} is not NAME=VALUE; write it like --env LEVEL=debug.")
        if variables.setdefault(name, value) != value:
            raise click.BadParameter(f"{name[:60]} is given two values; keep one.")
    return variables or None


form_option = click.option(
    "--as", "form", type=click.Choice(["pipeline", "script"]), help="What FILE is, whatever its name says."
)
body_options = together(
    click.argument("file", required=False, type=PATH),
    form_option,
    click.option(
        "-w",
        "--workflow",
        metavar="NAME[@V]",
        shell_complete=workflow_names,
        help="A stored workflow, in place of FILE.",
    ),
    click.option("--node", metavar="KIND", help="One builtin, connector action or signal, in place of FILE."),
    click.option("--config", type=JsonObject(), help="The node's config."),
    click.option("--input", type=JsonObject(), help="The input of each run. A file may be JSON or YAML."),
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="A tag for each run. Repeatable."),
    click.option("--requires", metavar="CAP", help="Use only workers that provide this."),
    click.option("--priority", type=click.Choice(get_args(Priority)), help="Whose waiting steps start first."),
    click.option(
        "--env", metavar="K=V", multiple=True, callback=_variables, help="A variable for every step. Repeatable."
    ),
    click.option("--cwd", metavar="DIR", type=PATH, help="Script or node: the folder to run in."),
    click.option("--python", metavar="PATH", type=PATH, help="Script or node: the Python interpreter."),
    click.option("--timeout", metavar="DURATION", help="Script or node: stop an attempt after this long."),
    click.option("--retries", metavar="N", type=int, help="Script or node: more attempts after a failure."),
)


def request_fields(flags: dict[str, Any], *, is_remote: bool, stored: Body | None = None) -> Any:
    """Flags that are named as the API's fields pass through. With `stored`, the result is an edit of it."""
    fields = given(flags)
    file, form, workflow, node = (fields.pop(name, None) for name in ("file", "form", "workflow", "node"))
    chosen = [source for source in (file, workflow, node) if source is not None]
    if len(chosen) > 1 or not (chosen or stored):
        raise click.UsageError(f"Give only one of {_CHOICES}." if chosen else f"Say what to run: {_CHOICES}.")
    if form and file is None and chosen:
        raise click.UsageError("--as goes with a FILE.")
    if "config" in fields and node is None and chosen:
        raise click.UsageError("--config goes with --node. To pass values to a file or a workflow, use --input.")
    if file is not None:
        fields |= _file_fields(file, form, stored)
    elif workflow is not None:
        fields |= {"kind": "graph", "target": workflow, "version": None}
    elif node is not None:
        fields |= {"kind": "node", "target": node, "folder": os.getcwd()}
    elif form:
        fields["kind"] = form
    if is_remote:
        fields.pop("folder", None)
        return fields
    if "cwd" in fields:
        fields["cwd"] = _absolute(fields["cwd"])
    if os.sep in fields.get("python", ""):
        fields["python"] = _absolute(fields["python"])
    return fields


def kind_of(file: str, form: str | None) -> str:
    return form or ("pipeline" if file.lower().endswith(WORKFLOW_SUFFIXES) else "script")


def place_of(file: str) -> tuple[str, str]:
    """The folder and the name. Text from a pipe counts as a file in the current folder."""
    if _is_piped(file):
        return os.getcwd(), "stdin"
    return os.path.split(os.path.abspath(file))


@contextmanager
def naming(file: str | None) -> Iterator[None]:
    """The server knows only a file's name. In its errors, put back the path that was typed."""
    try:
        yield
    except OnbeatError as error:
        if file and os.path.dirname(file):
            name = re.escape(os.path.basename(file))
            message = re.sub(rf"^{name}(?=:| is )", lambda _: file, error.message)
            error.message = re.sub(rf"(?<= ){name}(?= --publish)", lambda _: shlex.quote(file), message)
        raise


def _file_fields(file: str, form: str | None, stored: Body | None) -> dict[str, Any]:
    text = read_file(file)
    if stored and stored["body"] is not None and not form and _is_unnamed_copy(file, text, stored):
        return {"body": text}
    if not form:
        is_workflow = kind_of(file, None) == "pipeline"
        if _JSON_OBJECT.match(text) and not (is_workflow and _JSON_WORKFLOW.search(text)):
            if stored and stored["kind"] in ("node", "signal") and not _JSON_WORKFLOW.search(text):
                return {"config": _config(file, text)}
            if not is_workflow:
                raise Invalid(
                    f"{file} holds JSON, not a script. For a node's config use --config {shlex.quote('@' + file)}, "
                    "or else say what it is with --as"
                )
        _refuse_app(file, text)
    folder, name = place_of(file)
    return {"kind": kind_of(file, form), "target": name, "body": text, "folder": folder}


def _config(file: str, text: str) -> Any:
    """An edited copy of what `get --body` prints for a node."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidFile(file, None, f"the node's config is not valid JSON ({error})") from None


def _refuse_app(file: str, text: str) -> None:
    if not file.lower().endswith(".py") or ".signal" not in text or "__main__" in text:
        return
    from onbeat.sdk.collect import is_app

    if is_app(text):
        raise Invalid(
            f"{file} declares signals, and running it would call none of them.\n"
            f"Use `onbeat apply {shlex.quote(file)}` and then --node SIGNAL, or pass --as script."
        )


def _is_unnamed_copy(file: str, text: str, stored: Body) -> bool:
    """Whether only the stored file's name can say how to run the new text, as for a pipeline saved as `copy.txt`."""
    says_itself = text.startswith("#!") or file.lower().endswith((*WORKFLOW_SUFFIXES, ".sh", ".py"))
    needs_name = stored["kind"] == "pipeline" or (stored["target"] or "").lower().endswith(".py")
    return _is_piped(file) or (needs_name and not says_itself)


def _is_piped(file: str) -> bool:
    return file in (STDIN, "/dev/stdin") or not os.path.isfile(file)


def _absolute(path: str) -> str:
    """Links stay as they are: a virtual environment's python is one."""
    return path if path.startswith("${{") else os.path.abspath(os.path.expanduser(path))
