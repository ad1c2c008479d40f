"""An input that holds expressions over `event`, and so is worked out and checked for each event."""

from typing import Any

from msgspec.structs import replace

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid, about
from onbeat.core.values import checked_json, from_json
from onbeat.engine.runs.body import Body, input_schema_of, launch_of
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.submission import Launch
from onbeat.expressions.expression import OPEN, Expression, Path
from onbeat.expressions.rendering import render
from onbeat.expressions.syntax import split
from onbeat.secrets.masking import Masker
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.inputs import check_input

_LONGEST_REASON = 1_000


def check_sees_only_event(expression: Expression, what: str) -> None:
    for variable, *_ in expression.paths:
        if variable != "event":
            raise Invalid(f"{what} sees only `event`, not {variable!r}")


@about("input")
def check_event_input(value: Any) -> set[Path]:
    """Returns the fields that its expressions look at."""
    members, paths = [value], set[Path]()
    for member in members:
        check_allowance()
        if isinstance(member, dict | list):
            members += member.values() if isinstance(member, dict) else member
        elif isinstance(member, str):
            for part in split(member):
                if isinstance(part, Expression):
                    check_sees_only_event(part, "an expression in the input")
                    paths.update(part.paths)
    return paths


def launch_for_event(tx: Tx, body: Body, event: str) -> Launch:
    """`event` is JSON. Raises `Pending`, or `Invalid` if the input cannot be worked out or does not suit the schema."""
    launch = launch_of(tx, body)
    if OPEN not in body.input:
        return launch
    given = body.input, event, input_schema_of(tx, body, launch.program.graph)
    vault = vault_of(tx)
    document = Results.of(tx).shared(launch.program.job, [given, vault.revision], _input, *given, vault.masker)
    return replace(launch, input=document)


def as_reason(error: Invalid, masker: Masker) -> str:
    """It may quote whatever an event carries, and is about to be stored."""
    return masker.mask(error.message).replace("\0", "\ufffd")[:_LONGEST_REASON]


def _input(template: str, event: str, schema: dict[str, Any] | None, masker: Masker) -> str:
    check_allowance(len(template) + len(event))
    try:
        return checked_json(check_input(schema, render(from_json(template), {"event": from_json(event)})), "the input")
    except Invalid as error:
        raise Invalid(as_reason(error, masker), field=error.field) from None
