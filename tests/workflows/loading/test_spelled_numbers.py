"""`3.10` never silently becomes `3.1` on its way into a run's input."""

import pytest

from onbeat.core.errors import Invalid


@pytest.mark.parametrize(
    "text",
    [
        "schedules: [{every: 1d, input: {python: 3.10}}]",
        "input_schema: {properties: {python: {default: 3.10}}}",
        "input_schema: {properties: {pythons: {type: array, default: [3.9, 3.10]}}}",
        "input_schema: {properties: {python: {$ref: '#/$defs/v'}}, $defs: {v: {default: 3.10}}}",
    ],
)
def test_a_number_that_would_lose_its_spelling_is_refused(sqlite_rig, text):
    with pytest.raises(Invalid, match=r'3\.10 is read as the number 3\.1; quote it, as "3\.10"'):
        sqlite_rig.publish("flow", f"{text}\nsteps: [sleep: 0s]")


def test_a_default_that_is_declared_a_number_may_be_spelled_freely(sqlite_rig):
    schema = "{properties: {rate: {type: number, default: 0.50}, default: {minimum: 0.10}}}"
    assert sqlite_rig.run(f"input_schema: {schema}\nsteps: [sleep: 0s]")["input"] == {"rate": 0.5}
