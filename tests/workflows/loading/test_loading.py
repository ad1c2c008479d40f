import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from onbeat.core.errors import Invalid, InvalidFile
from onbeat.workflows.graph import Concurrency, Graph, Retries, Throttle
from onbeat.workflows.kinds.registry import installed_kinds
from onbeat.workflows.loading.compile import StepOptions, load_workflow, node_graph, script_graph
from onbeat.workflows.rendering import render_step
from tests.workflows.support import KINDS, load, pipeline

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["files.md", "expressions.md"])
def test_every_example_in_the_manual_loads_and_survives_storage(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        graph = load(block)
        assert msgspec.json.decode(msgspec.json.encode(graph), type=Graph) == graph


def test_pipeline_steps_follow_each_other_and_generated_ids_avoid_written_ones():
    graph = load(pipeline("run: a", "run: b", "{id: step1, run: c, needs: []}", "{run: d, needs: step2}"))
    assert graph.form == "pipeline"
    assert [(step.id, step.needs) for step in graph.steps] == [
        ("step1_2", ()),
        ("step2", ("step1_2",)),
        ("step1", ()),
        ("step4", ("step2",)),
    ]


def test_only_needs_orders_a_graph():
    graph = load("nodes:\n  2: {run: a, needs: [1, 1]}\n  1: {run: b}\n  c: {run: c}")
    assert graph.form == "graph"
    assert [(step.id, step.needs) for step in graph.steps] == [("2", ("1",)), ("1", ()), ("c", ())]


@pytest.mark.parametrize(
    ("step", "kind", "config"),
    [
        ("run: true", "shell", {"run": "true"}),
        ("run: [chmod, 0755, 1.10, null]", "shell", {"run": ["chmod", "0755", "1.10", "null"]}),
        ("uses: shell\nwith: {run: false, stdin: 007}", "shell", {"run": "false", "stdin": "007"}),
        ("http: https://a.example", "http", {"url": "https://a.example"}),
        (
            "http: {url: 'http://a', headers: {V: 1.10}, query: {v: 1.10, n: 2}}",
            "http",
            {"url": "http://a", "headers": {"V": "1.10"}, "query": {"v": "1.10", "n": 2}},
        ),
        ("code: await f()", "code", {"source": "await f()"}),
        ("sleep: 5m", "sleep", {"duration": "5m"}),
        ("sleep: {until: 2030-03-01}", "sleep", {"until": "2030-03-01"}),
        ("workflow: child@3", "workflow", {"name": "child@3"}),
        ("uses: reprice", "reprice", {}),
    ],
)
def test_actions(step, kind, config):
    [loaded] = load(pipeline(step)).steps
    assert (loaded.kind, loaded.config, loaded.templated) == (kind, config, False)


def test_env_keeps_what_was_typed():
    typed = ["no", "18:30", "0755", "1.10", "2026-03-01", "true", "null", "", ".inf"]
    [step] = load(pipeline("run: env\nenv:" + "".join(f"\n  V{n}: {v}" for n, v in enumerate(typed)))).steps
    assert list(step.env.values()) == typed


def test_other_template_syntaxes_are_plain_text():
    command = "a=(x y); echo ${#a[@]} '{{.Names}}' {% x %}"
    [step] = load(pipeline(f"run: {command}\nenv:\n  A: ${{{{ 1 }}}}")).steps
    assert render_step(step, {}) == ({"run": command}, {"A": "1"}, None)


def test_top_level_settings():
    graph = load(
        "env: {A: 1, B: 1}\ncwd: top\npython: py\ntimeout: 1m\nrequires: gpu\n"
        "concurrency: {group: 'g${{ input.n }}', policy: skip}\nthrottle: {limit: 2, period: 1s}\n"
        + pipeline(
            "{run: a, retries: 2.0}",
            "{run: b, env: {B: 2}, cwd: own, timeout: 2s, retries: {max: 1, max_delay: 10ms, backoff: 1}}",
        )
    )
    assert [(s.env, s.cwd, s.python, s.timeout_ms, s.retries) for s in graph.steps] == [
        ({"A": "1", "B": "1"}, "top", "py", None, Retries(2)),
        ({"A": "1", "B": "2"}, "own", "py", 2000, Retries(1, 10, 1.0, 10)),
    ]
    assert (graph.timeout_ms, graph.requires, graph.folder) == (60_000, "gpu", "/srv/flows")
    assert graph.concurrency == Concurrency("g${{ input.n }}", policy="skip")
    assert graph.throttle == Throttle(2, 1000)


@pytest.mark.parametrize(
    ("step", "reads", "uses"),
    [
        ("sleep: 1s", (), ""),
        ("run: x", (), "input schedule event"),
        ("uses: reprice", (), "input"),
        ("sleep: ${{ steps.a.output }}", ("a",), "steps"),
        ("sleep: 1s\nif: steps.get('b').status == secrets.S", ("b",), "steps secrets"),
        ("sleep: ${{ item }}\nfor_each: ${{ steps['a'].output | list }}", ("a",), "steps item"),
        ("sleep: ${{ steps[input.which].output }}", None, "input steps"),
        ("sleep: ${{ steps.keys() | first }}", None, "steps"),
        ("code: return 'steps'", (), ""),
        ("code: return steps['a'], steps.get('b'), run", ("a", "b"), "steps run"),
        ("code: return steps['a'], list(steps)", None, "steps"),
        ("code: steps = dict(x=1); return steps['x']", None, "steps"),
        ("code: return eval('1')", None, "input steps run schedule event item"),
    ],
)
def test_what_a_step_looks_at(step, reads, uses):
    graph = load(pipeline("{id: a, sleep: 1s}", "{id: b, sleep: 1s}", step))
    assert (graph.steps[-1].reads, graph.uses) == (reads, tuple(uses.split()))


def test_output_may_read_any_step():
    graph = load("output: {v: '${{ steps.a.output }}'}\nnodes: {a: {sleep: 1s}, b: {sleep: 1s}}")
    assert (graph.output, graph.uses) == ({"v": "${{ steps.a.output }}"}, ("steps",))


@pytest.mark.parametrize(
    ("written", "condition", "cleanup"),
    [
        ("${{ always() }}", "always()", True),
        ("input.a and failure()", "input.a and failure()", True),
        ("input.a == 'failure()'", "input.a == 'failure()'", False),
        ("false", "false", False),
    ],
)
def test_conditions(written, condition, cleanup):
    [step] = load(pipeline(f"run: x\nif: {written}")).steps
    assert (step.condition, step.cleanup, step.templated) == (condition, cleanup, False)


def test_values_that_are_expressions_are_not_checked_until_they_run():
    config = "{webhook: '${{ secrets.W }}/x', text: hi, priority: '${{ 1 }}', to: ['${{ 1 }}']}"
    assert load(pipeline(f"uses: chat.post\nwith: {config}")).steps[0].templated


def test_a_signal_forces_its_capability():
    assert load(pipeline("uses: reprice")).steps[0].requires == "signal:reprice"


def test_a_plugin_checks_its_key_and_names_the_line():
    def check(value, place):
        for index, entry in enumerate(value):
            if entry["every"] == "never":
                raise place.at(index, "every").error("too rare")
        return len(value)

    text = pipeline("run: x") + "schedules:\n  - every: 5m\n  - name: b\n    every: "
    assert load(text + "1h", {"schedules": check}).extensions == {"schedules": 2}
    with pytest.raises(InvalidFile, match=r"flow\.yaml:6: too rare"):
        load(text + "never", {"schedules": check})


def test_a_chain_at_the_step_limit_may_read_far_upstream():
    steps = [f"id: s{n}\nsleep: ${{{{ steps.s{n // 2}.output }}}}" for n in range(1, 10_000)]
    graph = load(pipeline("{id: s0, sleep: 1s}", *steps))
    assert graph.steps[-1].reads == ("s4999",)


def test_a_plain_file_needs_no_heavy_library():
    program = (
        "import sys; from onbeat.workflows.loading.compile import load_workflow\n"
        "assert 'yaml' not in sys.modules\n"
        "load_workflow('steps: [{run: x, env: {A: \"${{ input.a }}\"}}]', 'f', None, {}, {})\n"
        "print({'jinja2', 'jsonschema'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_script_is_never_templated_but_its_options_are():
    options = StepOptions(env={"T": "${{ secrets.T }}", "P": "$HOME"}, timeout_ms=5, retries=2)
    graph = script_graph("\ufeffecho '${{ oops'\r\n", "a.sh", "/srv", options)
    [step] = graph.steps
    assert (step.id, step.kind, step.timeout_ms, step.retries) == ("main", "script", 5, Retries(2))
    assert graph.uses == ("input", "secrets", "schedule", "event")
    assert render_step(step, {"secrets": {"T": "t"}}) == (
        {"source": "echo '${{ oops'\n", "filename": "a.sh"},
        {"T": "t", "P": "$HOME"},
        None,
    )


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (" \n", StepOptions(), "empty"),
        ("\x7fELF\0\0", StepOptions(), "binary"),
        ("x", StepOptions(env={"A=B": "c"}), "variable name"),
        ("x", StepOptions(env={"A": "${{ steps.a.output }}"}), "runs alone"),
        ("x", StepOptions(retries=-1), "whole number"),
    ],
)
def test_bad_scripts(text, options, cause):
    with pytest.raises(Invalid, match=cause):
        script_graph(text, "a.sh", None, options)


def test_a_literal_node_has_no_expressions():
    config, options = {"run": "echo ${{ x", "stdin": "${{ y"}, StepOptions(env={"A": "${{ z"})
    [step] = node_graph("shell", config, None, options, KINDS, literal=True).steps
    assert (step.config, step.env, step.templated) == (config, options.env, False)
    with pytest.raises(Invalid, match="shell text"):
        node_graph("shell", config, None, StepOptions(), KINDS)


def test_a_node_keeps_the_types_of_its_config():
    config = {"url": "http://a", "json": {"a": [1, 1.0, 1e22, True, None, "1", ""], "b": "${{ input.b }}"}}
    graph = node_graph("http", config, None, StepOptions(), KINDS)
    assert repr(graph.steps[0].config) == repr(config)
    assert (graph.form, graph.uses, graph.steps[0].templated) == ("node", ("input",), True)


@pytest.mark.parametrize("number", ["3.10", "007", "1e3", "0x1F", "+49301234"])
@pytest.mark.parametrize(
    "step",
    ["run: a\nfor_each: [3.9, %s]", "run: a\nfor_each: [{python: %s}]", "workflow: {name: w, input: {python: %s}}"],
)
def test_a_number_that_would_lose_its_spelling_must_be_quoted(step, number):
    with pytest.raises(InvalidFile, match=f'quote it, as "{re.escape(number)}"'):
        load(pipeline(step % number))
    assert f'"{number}"'.encode() in msgspec.json.encode(load(pipeline(step % f'"{number}"')).steps)
    assert load(pipeline(step % "[1.0, -2, 0.5, true]"))


def test_a_connector_that_takes_text_gets_a_number_as_it_was_typed():
    config = "uses: slack.post\nwith: {webhook: 'https://example.com', text: 3.10}"
    assert load_workflow(pipeline(config), "flow.yaml", None, installed_kinds(), {}).steps[0].config["text"] == "3.10"
