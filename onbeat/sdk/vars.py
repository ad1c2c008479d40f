"""`Client.vars`."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from onbeat.sdk.resource import Resource
from onbeat.sdk.transport import segment

if TYPE_CHECKING:
    from onbeat.api import records

# mypy: disable-error-code="no-any-return"


class Vars(Resource):
    def set(self, name: str, value: str) -> records.Var:
        return self._call("PUT", f"/vars/{segment(name)}", {"value": value})

    def delete(self, name: str) -> None:
        self._call("DELETE", f"/vars/{segment(name)}")

    def list(self) -> builtins.list[records.Var]:
        return self._all("/vars", None)
