"""`ifUpdatedAt` keeps a PUT from undoing an edit that its sender has not seen."""

import pytest

from onbeat.core.errors import Conflict

REQUESTS = {
    "vars": {"value": "x"},
    "calendars": {"body": "weekend: [Sun]"},
    "handlers": {"on": "run.failed", "kind": "script", "body": "true"},
}


@pytest.mark.parametrize("things", REQUESTS)
def test_only_the_state_that_was_seen_is_replaced(sqlite_rig, things):
    call = sqlite_rig.client.transport.call

    def put(seen):
        sqlite_rig.advance("1s")
        try:
            return call("PUT", f"/{things}/one", REQUESTS[things], ifUpdatedAt=seen)["updatedAt"]
        except Conflict as refusal:
            return refusal.code

    first = put("never")
    second = put(first)
    assert [put("never"), put(first)] == ["exists", "changed"]
    assert call("GET", f"/{things}/one")["updatedAt"] == second != first
    call("DELETE", f"/{things}/one")
    assert put(second) == "deleted"
