"""The signals that `apply` has registered. Each is a kind of step."""

from typing import cast

import msgspec

from onbeat.api.requests import SignalDeclaration
from onbeat.storage.memory import cached
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import installed_kinds
from onbeat.workflows.sent_files import SENT, SentSignal

CAPABILITY_PREFIX = "signal:"


class Signal(msgspec.Struct, frozen=True):
    source: str
    declaration: SignalDeclaration

    @property
    def sent(self) -> SentSignal | None:
        return cast(SentSignal | None, self.declaration.get(SENT))


@cached
def known_signals(tx: Tx) -> dict[str, Signal]:
    rows = tx.rows(applied.select().where(applied.c.subject == "signal"))
    return {row.name: Signal(row.source, msgspec.json.decode(row.content)) for row in rows}


@cached
def known_kinds(tx: Tx) -> dict[str, Kind]:
    return kinds_with(known_signals(tx))


def kinds_with(signals: dict[str, Signal]) -> dict[str, Kind]:
    return installed_kinds() | {
        name: Kind(name, signal.declaration["inputSchema"], CAPABILITY_PREFIX + name, signal.declaration.get("env"))
        for name, signal in signals.items()
    }
