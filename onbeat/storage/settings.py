"""Small facts about the whole installation, such as whether it is in maintenance."""

from typing import Any

from onbeat.core.values import from_json, to_json
from onbeat.storage.memory import cached
from onbeat.storage.tables import settings
from onbeat.storage.transaction import Tx

_ALL = settings.select()


@cached
def _all_settings(tx: Tx) -> dict[str, Any]:
    return {name: from_json(value) for name, value in tx.rows(_ALL)}


def get_setting(tx: Tx, name: str) -> Any:
    return _all_settings(tx).get(name)


def set_setting(tx: Tx, name: str, value: Any) -> None:
    tx.put(settings, name=name, value=to_json(value))
