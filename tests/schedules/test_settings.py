"""Each setting is declared once, and reaches every place where a schedule can be written."""

from typing import get_args, get_type_hints

import pytest

from onbeat.api import setting_types
from onbeat.api.settings import CADENCE, EVENTS, POLICIES, TIMINGS
from onbeat.core.errors import OnbeatError
from onbeat.schedules.cadence import KINDS

JOB = {"kind": "node", "target": "shell", "config": {"run": "true"}, "interval": "1h"}
SIZED = "input_schema: {properties: {größe-cm: {type: integer}}}\nsteps: [{run: date}]"


def test_the_types_match_the_declarations():
    for declared, request, record in (
        (CADENCE, setting_types.CadenceFields, setting_types.CadenceRecord),
        (EVENTS, setting_types.EventFields, setting_types.EventRecord),
        (POLICIES, setting_types.PolicyFields, setting_types.PolicyRecord),
    ):
        assert {setting.field for setting in declared} == request.__optional_keys__ == record.__required_keys__
    assert {setting.attribute for setting in POLICIES} == set(setting_types.Policies.__struct_fields__)
    assert [timing.field for timing in TIMINGS] == [kind.field for kind in KINDS]
    types = get_type_hints(setting_types.PolicyRecord)
    for setting in POLICIES:
        if setting.choices:
            assert tuple(setting.choices) == get_args(types[setting.field])


def test_a_refusal_names_its_field(sqlite_rig):
    schedules = sqlite_rig.client.schedules
    schedules.create(name="taken", **JOB)
    sqlite_rig.client.workflows.set("sized", body=SIZED, publish=True)
    workflow = {"kind": "graph", "target": "sized", "config": None}
    cases = [
        ("name", {"name": "taken"}),
        ("name", {"name": "sch-1"}),
        ("tags", {"tags": ["handler:x"]}),
        ("requires", {"requires": "a b"}),
        ("target", {"target": "nothing"}),
        ("target", {"kind": "signal"}),
        ("target", {**workflow, "target": "nothing"}),
        ("version", {**workflow, "version": 7}),
        ("input.größe-cm", {**workflow, "input": {"größe-cm": "large"}}),
        ("config.run", {"config": {}}),
        ("config.colour", {"config": {"run": "true", "colour": "red"}}),
        ("env.A B", {"env": {"A B": "c"}}),
        ("python", {"python": "${{ input.python }}"}),
        ("retries", {"retries": -1}),
        ("timeout", {"timeout": "soon"}),
        ("folder", {"folder": "relative"}),
        ("interval", {"interval": "1ms"}),
        ("cron", {"interval": None, "cron": "61 * * * *"}),
        ("cron", {"interval": None, "cron": "0 0 30 2 *"}),
        ("timezone", {"timezone": "UTC"}),
        ("jitter", {"jitter": "2d"}),
        ("from", {"from": "today"}),
        ("until", {"until": "1999-01-01"}),
        ("overlapPolicy", {"overlapPolicy": "never"}),
        ("misfireGraceMs", {"misfireGraceMs": 0}),
        ("pauseAfterFailures", {"pauseAfterFailures": 1_000_001}),
        (None, {"cron": "@daily"}),
    ]
    results = schedules.create_many([JOB | fields for _, fields in cases])
    assert [result.get("field") for result in results] == [field for field, _ in cases]
    with pytest.raises(OnbeatError) as refusal:
        schedules.update("taken", jitter="5")
    assert refusal.value.field == "jitter"
