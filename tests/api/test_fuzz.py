"""Generated and awkward requests get no 500, and no reply that breaks the OpenAPI document.

The server has no worker and no ticker, so nothing sent here is ever executed. For a long search:
ONBEAT_TEST_FUZZ=200 pytest tests/api/test_fuzz.py --timeout 0
"""

import copy
import json
import os
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.api.examples import BODIES
from tests.api.served import stock

LONG = int(os.environ.get("ONBEAT_TEST_FUZZ", 0))
CHECKS = [status_code_conformance, content_type_conformance, response_schema_conformance]
RAW = "<raw>"  # stands for JSON that Python would not write
TEXTS = ["a\0b", "😀" * 800]
NUMBERS = [2**31, 10**30]
RAW_VALUES = []
URL_PARTS = ["a%00b", "%ff%fe", "9" * 18]
if LONG:
    TEXTS += [
        "",
        " ",
        "\n",
        "/a\0",
        "/" + "😀" * 690,
        "/" + "x" * 4000,
        "😀" * 160,
        "𐐀" * 128,
        "x" * 70_000,
        "9" * 5000,
    ]
    TEXTS += ["9" * 30 + "d", "0001-01-01", "9999-12-31T23:59:59-23:00", "²", "a@" + "9" * 9, "${{ 1/0 }}", "{}%s'\"\\"]
    NUMBERS += [0, -1, 2**63, -(2**63) - 1, 10**400, 1.5, 999_999_999]
    RAW_VALUES += ['"\\ud800"', "1e999", "NaN", "9" * 5000, "null", "[]", "{}", "true", '{"\\u0000":"\\u0000"}']
    RAW_VALUES += ['{"a":' * depth + "1" + "}" * depth for depth in (99, 101, 400, 900, 960, 1400, 9000, 100_000)]
    URL_PARTS += [
        "%ed%a0%80",
        "%0a",
        "%2f",
        "-1",
        "nan",
        "inf",
        "9" * 5000,
        "x" * 700,
        quote("𐐀" * 128),
        "a@" + "9" * 9,
    ]
    URL_PARTS += ["run-" + "z" * 26, "run-" + "0" * 26, "schedule:%00", "schedule:", "sch-%00", "1-a", "%25_", "0"]


@pytest.fixture
def target(serve, make_rig, request):
    """The server, its operations with those that delete last, and the stored things' names."""
    rig = make_rig(request.param)
    stored = stock(rig)
    rig.restart(ticking=False, work="none")
    assert rig.system.loop is None
    api = serve(rig)
    document = api.http.get("/openapi.json").json()
    for operation in (operation for methods in document["paths"].values() for operation in methods.values()):
        del operation["security"]  # or else the key is among the things that get spoiled
    schema = schemathesis.openapi.from_dict(document)
    operations = [found.ok() for found in schema.get_all_operations()]
    operations = [one for one in operations if one.path != "/api/v1/backup"]  # it writes wherever it is told to
    return api, sorted(operations, key=lambda one: one.method == "delete"), stored


def name_of(operation):
    return operation.definition.raw["operationId"]


@pytest.mark.parametrize("target", ["sqlite"], indirect=True)
def test_every_operation_answers_its_example_as_described(target):
    api, operations, stored = target
    for operation in operations:
        response = api.http.request(
            operation.method, api.url + operation.path.format(**stored), json=BODIES.get(name_of(operation))
        )
        # The stored run has ended, an embedded server cannot be replaced, and only an empty one can import.
        may_refuse = name_of(operation) in (
            "cancel_run",
            "approve_run",
            "reject_run",
            "reload_server",
            "import_definitions",
        )
        assert response.is_success or may_refuse, (operation.label, response.text)
        parameters = {name: value for name, value in stored.items() if f"{{{name}}}" in operation.path}
        operation.Case(path_parameters=parameters).validate_response(response, checks=CHECKS)


@pytest.mark.parametrize("target", ["sqlite", "postgres", "mysql"] if LONG else ["sqlite"], indirect=True)
def test_generated_requests(target):
    api, operations, stored = target
    for operation in operations:
        _generate(api, operation, stored)


def _generate(api, operation, stored):
    example = BODIES.get(name_of(operation))
    modes = list(schemathesis.GenerationMode) if LONG else [schemathesis.GenerationMode.POSITIVE]

    @seed(LONG)
    @settings(
        max_examples=LONG or 4, database=None, deadline=None, phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.randoms())
    def send(case, random):
        # Wholly random requests stop at the first check, so most are mixed with what is known to pass.
        if case.path_parameters and random.random() < 0.8:
            case.path_parameters = {name: stored[name] for name in case.path_parameters}
        if isinstance(example, dict) and isinstance(case.body, dict) and random.random() < 0.7:
            case.body = {**example, **dict(random.sample(list(case.body.items()), min(2, len(case.body))))}
        if "wait" in (case.query or {}):
            case.query["wait"] = 0
        response = case.call(base_url=api.url, headers={"Authorization": f"Bearer {api.key}"})
        assert response.status_code < 500, (case.as_curl_command(), response.text)
        assert response.status_code != 401, "the key must stay valid for the search to reach anything"
        case.validate_response(response, checks=CHECKS)

    send()


@pytest.mark.parametrize("target", ["sqlite", "postgres", "mysql"] if LONG else ["postgres", "mysql"], indirect=True)
def test_what_a_database_cannot_hold_is_refused_in_every_field(target):
    api, operations, stored = target
    faults = []
    for operation in operations:
        for url, body, change in _awkward_requests(operation, stored):
            response = api.http.request(operation.method, api.url + url, content=body, headers={"Connection": "close"})
            if response.status_code >= 500:
                faults.append(f"{operation.method} {url[:100]} {change!a:.150}: {response.text[:200]}")
    assert not faults, "\n".join(faults)
    for listed in ("schedules", "runs", "workflows", "handlers", "secrets", "keys"):
        assert getattr(api.client, listed).list(), "what was accepted can be read back"


def _awkward_requests(operation, stored):
    example, path = BODIES.get(name_of(operation)), operation.path.format(**stored)
    plain = None if example is None else json.dumps(example)
    for part in URL_PARTS:
        if path != operation.path:
            yield operation.path.format(**dict.fromkeys(stored, part)), plain, part
        for parameter in operation.definition.raw.get("parameters", ()):
            if parameter["in"] == "query":
                yield f"{path}?{parameter['name']}={part}", plain, part
    for place, old in _places(example):
        for new in NUMBERS if type(old) is int else TEXTS if old is None or isinstance(old, str) else ():
            yield path, json.dumps(_with(example, place, new)), (place, new)
        for raw in RAW_VALUES:
            yield path, json.dumps(_with(example, place, RAW)).replace(f'"{RAW}"', raw), (place, len(raw), raw)
        for key in TEXTS if isinstance(old, dict) and LONG else ():
            yield path, json.dumps(_with(example, place, {**old, key: next(iter(old.values()), "x")})), (place, key)


def _places(value, place=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*place, key), member
        yield from _places(member, (*place, key))


def _with(value, place, new):
    if not place:
        return new
    changed = copy.copy(value)
    changed[place[0]] = _with(value[place[0]], place[1:], new)
    return changed
