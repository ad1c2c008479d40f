"""Vars: settings of the installation that expressions read. Unlike secrets, they are shown as they are."""

from typing import Any

from sqlalchemy import bindparam, select

from onbeat.audit.recording import record_change
from onbeat.core.errors import Invalid, NotFound, TooLarge, about
from onbeat.core.limits import MAX_ENV_VALUE
from onbeat.core.names import check_name, did_you_mean
from onbeat.storage.memory import cached
from onbeat.storage.tables import var_values
from onbeat.storage.transaction import Tx

_ALL = select(var_values.c.name, var_values.c.value).order_by(var_values.c.name)
_VALUE = select(var_values.c.value).where(var_values.c.name == bindparam("var"))


@cached
def stored_vars(tx: Tx) -> dict[str, str]:
    return {row.name: row.value for row in tx.rows(_ALL)}


def vars_for(tx: Tx, template: str) -> dict[str, str]:
    """Most templates cannot read one, and are spared the cost of them all."""
    return stored_vars(tx) if "vars" in template else {}


def check_var(name: str, value: str) -> None:
    with about("name"):
        check_name(name, "var name")
    if "\0" in value:
        raise Invalid(f"the value for var {name} holds a NUL character; remove it", field="value")
    if len(value.encode()) > MAX_ENV_VALUE:
        raise TooLarge(f"the value for var {name} is larger than the limit of 64 KiB", field="value")


def set_var(tx: Tx, name: str, value: str) -> None:
    """It has been through `check_var`."""
    before = tx.scalar(_VALUE, var=name)
    record_change(tx, "var", name, None if before is None else {"value": before}, {"value": value})
    tx.put(var_values, name=name, value=value, updated_at=tx.now)


def find_var(tx: Tx, name: str) -> Any:
    """Its row."""
    if (row := tx.first(var_values.select().where(var_values.c.name == check_name(name, "var name")))) is None:
        hint = did_you_mean(name, stored_vars(tx)) or " See `onbeat var list`."
        raise NotFound(f"there is no var {name!r}.{hint}")
    return row


def delete_var(tx: Tx, name: str) -> None:
    record_change(tx, "var", name, {"value": find_var(tx, name).value}, None)
    tx.write(var_values.delete().where(var_values.c.name == name))
