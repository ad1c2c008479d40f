"""An input that holds expressions over `event` and `vars`, and so is worked out and checked for each run."""

import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from onbeat.core.allowance import check_allowance
from onbeat.core.errors import Invalid, about
from onbeat.core.values import checked_json, from_json
from onbeat.engine.runs.body import Body, input_schema_of, launch_of
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.stored_vars import vars_for
from onbeat.engine.runs.submission import Launch
from onbeat.expressions.expression import OPEN, BadExpression, Path
from onbeat.expressions.rendering import render
from onbeat.expressions.syntax import expressions_in, parse, texts_with_expressions
from onbeat.secrets.masking import Masker
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.inputs import check_input

_LONGEST_REASON = 1_000
_VARS = re.compile(r"\bvars\b")


def read_by_condition(condition: str, what: str) -> set[Path]:
    """The fields of `event` that it looks at."""
    paths = {path for path in parse(condition).paths if path[0] != "vars"}
    if unknown := sorted(str(name) for name, *_ in paths if name != "event"):
        raise Invalid(f"{what} sees only `event` and `vars`, not {unknown[0]!r}")
    return paths


def mentions_vars(value: Any) -> bool:
    """What makes the input of a schedule without events more than data. ${{ '${{ vars.A }}' }} counts too."""
    for text in texts_with_expressions(value):
        with suppress(BadExpression):
            if _VARS.search(text) and any(_VARS.search(each.source) for each in expressions_in(text)):
                return True
    return False


@about("input")
def check_event_input(value: Any, *, has_events: bool = True) -> set[Path]:
    """Returns the fields of `event` that its expressions look at."""
    paths = {path for expression in expressions_in(value) for path in expression.paths if path[0] != "vars"}
    if unknown := sorted(str(name) for name, *_ in paths if not (has_events and name == "event")):
        known = "`event` and `vars`" if has_events else "`vars` in a schedule without events"
        raise Invalid(f"an expression in the input sees only {known}, not {unknown[0]!r}")
    return paths


def launch_for_event(tx: Tx, body: Body, event: str) -> Launch:
    """`event` is JSON. Raises `Pending`, or `Invalid` if the input cannot be worked out or does not suit the schema."""
    launch = launch_of(tx, body)
    if OPEN not in body.input:
        return launch
    given = body.input, event, vars_for(tx, body.input), input_schema_of(tx, body, launch.program.graph)
    vault = vault_of(tx)
    document = Results.of(tx).shared(launch.program.job, [given, vault.revision], _input, *given, vault.masker)
    return replace(launch, input=document)


def as_reason(error: Invalid, masker: Masker) -> str:
    """It may quote whatever an event carries, and is about to be stored."""
    return masker.mask_error(error.message)[:_LONGEST_REASON]


def _input(template: str, event: str, stored: dict[str, str], schema: dict[str, Any] | None, masker: Masker) -> str:
    check_allowance(len(template) + len(event))
    try:
        rendered = render(from_json(template), {"event": from_json(event), "vars": stored})
        return checked_json(check_input(schema, rendered), "the input")
    except Invalid as error:
        raise Invalid(as_reason(error, masker), field=error.field) from None
