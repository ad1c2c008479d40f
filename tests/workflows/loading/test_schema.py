"""The printed schema, under a validator that shares no code with onbeat's."""

import json
import random

import jsonschema_rs
import pytest
from click.testing import CliRunner

from onbeat.cli import main
from onbeat.core.errors import Invalid
from onbeat.core.faults import all_faults
from onbeat.core.yaml import load_yaml
from onbeat.schedules.cadence import CALENDAR_KEYS
from onbeat.schedules.sources.file_entries import check_entries
from onbeat.server.apply.declarations import read_declarations
from onbeat.server.apply.schema import file_schema
from onbeat.workflows.checking.absent_keys import check_keys_exist
from onbeat.workflows.checking.shell_syntax import commands_in
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import installed_kinds
from onbeat.workflows.loading.compile import read_workflow
from tests.docs.test_manual import PAGES, ROOT, blocks
from tests.workflows.support import pipeline

ROUNDS = 400
OK = pipeline("run: x")
FILES = [
    *(text for page in PAGES for text in blocks(page, "yaml")),
    *(path.read_text() for path in sorted((ROOT / "examples").rglob("*.yaml"))),
]
BAD_STRUCTURES = [
    *("", "echo hello", "name: x", "steps: []", "run: x", "steps: {a: {run: x}}", "nodes: [{run: x}]", "nodes: {}"),
    "nodes: {'a b': {run: x}}",
    *(
        OK + more
        for more in (
            *("nodes: {a: {run: x}}", "timeuot: 1s", "timeout: 30", "requires: [a, b]", "env: [A=1]", "env: {A: [1]}"),
            *("priority: top", "concurrency: {limit: 0}", "concurrency: {policy: cancel}", "throttle: {limit: 1}"),
            *("input_schema: [a]", "vars: {A: b}", "schedules: {every: 5m}", "schedules: [{evry: 5m}]"),
            *("schedules: [{every: 5}]", "schedules: [{every: 5m, overlap: never}]"),
            "schedules: [{every: 5m, pause-after-failures: 0}]",
        )
    ),
    *map(pipeline, ("echo hello", "command: x", "id: a", "run:", "run: []", "run: [[a]]", "sleep: {for: 1s}")),
    *map(pipeline, ("http: {method: GET}", "http: {url: 'http://a', timeout: 1s}", "http: [a]", "uses: http")),
    pipeline("http: {url: 'http://a', expect_status: ok}"),
    pipeline("approve: Go\nfor_each: [1]"),
    pipeline("sleep: 1s\npoll: {timeout: 1h}"),
    pipeline("uses: slack.post\nwith: {txet: x}"),
    pipeline("uses: email.send"),
    *(
        pipeline(f"run: x\n{more}")
        for more in (
            *("sleep: 1s", "depends_on: a", "with: {stdin: y}", "poll: {every: 1m}", "retries: {delay: 1s}"),
            *("retries: -1", "retries: {max: 1, backoff: 0.5}", "continue_on_error: yes", "timeout: ${{ input.t }}"),
            *("for_each: input.items", "max_parallel: 2", "id: " + "a" * 101, "needs: {a: b}", "artifacts: {a: b}"),
        )
    ),
    *("vars: [A]", "vars: {A: [b]}", "vars: {A: b}\ntimeout: 1s", "calendars: {a: {shut: []}}"),
    *("handlers: {a: {run: x}}", "handlers: {a: {on: run.failed}}", "handlers: {a: {on: run.broke, run: x}}"),
    "handlers: {a: {on: run.failed, run: x, workflow: y}}",
]


@pytest.fixture(scope="module")
def fits():
    schema = json.loads(CliRunner().invoke(main, ["schema"], catch_exceptions=False).stdout)
    jsonschema_rs.meta.validate(schema)
    return jsonschema_rs.validator_for(schema).is_valid


def read(text):
    if read_declarations({"path": "flow.yaml", "body": text}, installed_kinds()) is not None:
        return None
    return read_workflow(text, "flow.yaml", None, installed_kinds(), {"schedules": check_entries})


def first_fault(text):
    try:
        read(text)
    except Invalid as error:
        return error.message


def test_every_file_in_the_manual_and_the_examples_fits(fits):
    documents = [load_yaml(text, "file") for text in FILES]
    # A calendar's own file is what an entry of `calendars` holds.
    documents = [{"calendars": {"a": each}} if each.keys() <= set(CALENDAR_KEYS) else each for each in documents]

    assert len(documents) > 25
    assert [each for each in documents if not fits(each)] == []


def test_bad_structures_fail_both_the_loader_and_the_schema(fits):
    assert [text for text in BAD_STRUCTURES if not first_fault(text) or fits(load_yaml(text, "file"))] == []


def test_a_schema_line_is_ignored(fits):
    for text in ("$schema: onbeat.schema.json\n" + OK, "$schema: onbeat.schema.json\nvars: {A: b}"):
        assert not first_fault(text)
        assert fits(load_yaml(text, "file"))


def test_a_connector_keeps_its_references_and_takes_expressions():
    config = {
        "type": "object",
        "properties": {"size": {"$ref": "#/$defs/Size"}},
        "$defs": {"Size": {"type": "object", "properties": {"gb": {"type": "integer"}}}},
    }
    validator = jsonschema_rs.validator_for(file_schema({**installed_kinds(), "disk.grow": Kind("disk.grow", config)}))
    sizes = [{"gb": 1}, {"gb": "${{ input.gb }}"}, "${{ input.size }}", {"gb": "many"}, 1]

    found = [validator.is_valid({"steps": [{"uses": "disk.grow", "with": {"size": size}}]}) for size in sizes]

    assert found == [True, True, True, False, False]


def changed(rng, document):
    """With a few of its values replaced."""
    holders, pending = [], [document]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
            holders.append((holder, key))
            pending.append(holder[key])
    for holder, key in rng.choices(holders, k=rng.randint(1, 2)):
        holder[key] = rng.choice([None, True, 0, 2, 1.5, "", "a", "5m", "${{ input.a }}", [], ["a"], {}, {"a": 1}])
    return document


def test_changed_files_fit_if_they_load_and_gathering_finds_the_first_fault(fits):
    rng, loaded = random.Random(1), 0
    for _ in range(ROUNDS):
        document = changed(rng, load_yaml(rng.choice(FILES), "file"))
        text = json.dumps(document, indent=1)
        with all_faults() as faults:
            if workflow := read(text):
                check_keys_exist(workflow)
                commands_in(workflow)
        if first := first_fault(text):
            assert faults[0].message == first, text
        else:
            assert fits(document) or '"run": null' in text, text  # to the loader, a command of that name
            loaded += 1
    assert 0 < loaded < ROUNDS
