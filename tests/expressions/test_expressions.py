import copy
import re
from types import MappingProxyType

import pytest

from onbeat.core.errors import Invalid
from onbeat.expressions.rendering import check_condition, holds, render, render_text
from onbeat.workflows.rendering import render_step
from tests.workflows.support import load, pipeline

INPUT = {
    "n": 2,
    "items": [3, 1],
    "none": None,
    "users": [{"name": "b", "on": True}, {"name": "a", "on": False}, {"name": "a"}],
    "nasty": "it's $(touch canary) ${{ secrets.X }}",
}
VARIABLES = {
    "input": copy.deepcopy(INPUT),
    "secrets": MappingProxyType({"X": "hush"}),
    "event": None,
    "steps": {"a-b": {"output": {"exit_code": 0, "cut_off": {"stdout": "it was 5 MB"}}}},
}


def value_of(expression):
    return render("${{ " + expression + " }}", VARIABLES)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("input.items", [3, 1]),
        ("input['items'][1]", 1),
        ("input.items.0 + input.items[-1]", 4),
        ("input.none", None),
        ("input.nasty", INPUT["nasty"]),
        ("secrets.X", "hush"),
        ("steps['a-b'].output.exit_code", 0),
        ("{'a': {'b': '}}'}}", {"a": {"b": "}}"}}),
        ("'${{'", "${{"),
        ("(1, 2)", [1, 2]),
        ("{'k': 1}.items()", [["k", 1]]),
        ("input.gone.deeper | default(event.id) | default(7)", 7),
        ("input.keys is defined", False),
        ("secrets.Y | default('')", ""),
        ("input.get('gone', 1)", 1),
        ("input.none == null and input.none is none", True),
        ("'a' if 1 < input.n <= 2 else input.gone", "a"),
        ("input.none ~ true ~ [1]", "true[1]"),
        ("input.users | map(attribute='name') | unique | sort | join('-')", "a-b"),
        ("input.users | selectattr('on', 'defined') | rejectattr('on') | length", 1),
        ("input.users | map(attribute='on') | map('default', 0)", [True, False, 0]),
        ("input.users | groupby('name') | map(attribute='grouper')", ["a", "b"]),
        ("range(5) | select('odd') | sum", 4),
        ("[] | first | default(1)", 1),
        ("[[1], [2]] | sum(start=[])", [1, 2]),
        ("range(3) | batch(2)", [[0, 1], [2]]),
        ("{'b': '<', 'a': 1} | tojson", '{"b":"<","a":1}'),
        ("[1] | tojson(indent=1)", "[\n 1\n]"),
        ("('<' | e) + '<'", "&lt;<"),
        ("'%03d%%' % 7 ~ '%s' | format('x') ~ '{:.1f}{a}'.format(2, a=3)", "007%x2.03"),
        ("'-'.join('a b'.upper().split())[1:]", "-B"),
        ("2 ** 10 // 3 % 7 - -1", 6),
    ],
)
def test_values(expression, expected):
    assert repr(value_of(expression)) == repr(expected)
    assert VARIABLES["input"] == INPUT


def test_inside_text_null_is_empty_and_the_rest_is_json():
    template = {"k": ["${{ input.none }}|${{ true }}|${{ input.items }}|${{ 'é' }} {{ x }}", 1]}
    assert render(template, VARIABLES) == {"k": ["|true|[3,1]|é {{ x }}", 1]}
    assert render_text("${{ input.n }}", VARIABLES) == "2"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("input.usres", "input.usres is undefined. Did you mean 'users'?"),
        ("input.items[5]", "length 2"),
        ("event.id", "event is null"),
        ("item", "not available"),
        ("secrets.TOKEN", "onbeat secret set TOKEN"),
        ("input.gone == 1", "undefined"),
        ("input.gone is none", "undefined"),
        ("[input.gone]", "undefined"),
        ("input.gone | upper", "undefined"),
        ("input.users | map(attribute='on')", "undefined"),
        ("input.users | join(',', attribute='on')", "undefined"),
        ("[] | first", "empty"),
        ("9**9**9", "add parentheses"),
        ("input.n || 1", "write or in place of ||"),
        ("1 / 0", "zero"),
        ("'a' + 1", "concatenate"),
        ("1e308 * 10", "JSON"),
        ("(-1) ** 0.5", "JSON"),
        ("'\\ud800'", "surrogate"),
        ("input.__class__", "undefined"),
        ("input.items.append(1)", "unknown method"),
        ("input | attr('get')", "unknown filter"),
        ("[input] | map('attr', 'get')", "unknown filter"),
        ("[input] | map(attribute='__class__')", "undefined"),
        ("'{0.__class__}'.format(1)", "plain fields"),
        ("always()", "only in `if`"),
    ],
)
def test_errors(expression, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        value_of(expression)


@pytest.mark.parametrize(
    "template",
    ["{}.stdout", "{}.stdout | default('')", "{}.get('stdout')", "{}.stdout is defined", "'stdout' in {}"],
)
def test_a_value_that_was_cut_off_cannot_pass_for_a_missing_one(template):
    with pytest.raises(Invalid, match="it was 5 MB"):
        value_of(template.format("steps['a-b'].output"))


@pytest.mark.parametrize(
    "expression",
    [
        "9 ** (9 ** 9)",
        "(2 ** 4000) * (2 ** 4000)",
        "'a' * 10 ** 10",
        "10 ** 10 * [1]",
        "[[[0] * 1000] * 1000] * 1000",
        "range(10 ** 10)",
        "range(10 ** 30)",
        "'a' | center(10 ** 10)",
        "'a' | center(width=10 ** 10)",
        "'a'.zfill(10 ** 10)",
        "('a\\n' * 10 ** 5) | indent(10 ** 5)",
        "'%99999999999d' % 1",
        "'%.99999999999f' | format(1)",
        "'%*d' % (10 ** 11, 1)",
        "'%(a(b))99999999999d' % {'a(b)': 1}",
        "'%99999999999d' is divisibleby 1",
        "('%(a)s' * 10 ** 4) % {'a': 'a' * 10 ** 6}",
        "'{:99999999999}'.format(1)",
        "'{:{}}'.format(1, 10 ** 11)",
        "('{0}' * 10 ** 4).format('a' * 10 ** 6)",
        "('a' * 10 ** 5) | replace('', 'b' * 10 ** 5)",
        "range(10 ** 5) | join('a' * 10 ** 5)",
        "range(1000) | map('center', 10 ** 6)",
        "range(10 ** 5) | map(attribute='x', default='a' * 10 ** 6)",
        "range(10 ** 5) | groupby('x', default='a' * 10 ** 6)",
        "[1] | batch(10 ** 10, 0)",
        "[1] | slice(10 ** 10)",
        "([[0] * 5] * 10 ** 5) | sum(start=[])",
        "1 | round(10 ** 10, 'ceil')",
        "('a' * 10 ** 6).strip('b' * 10 ** 6 ~ 'a')",
        "('a' * 10 ** 7) | list",
        "range(10 ** 5) | select('in', range(10 ** 5) | reverse)",
        "[1] | tojson(10 ** 10)",
        "(" * 3000 + "1" + ")" * 3000,
        "1" + " + 1" * 2000,
        "'" + "a" * 20_000 + "'",
    ],
    ids=lambda expression: expression[:50],
)
def test_work_and_memory_are_bounded(expression):
    with pytest.raises(Invalid, match=r"too (large|much|long|deep)|as digits|0 to 16|longer than"):
        value_of(expression)


def test_the_expressions_of_one_value_share_a_budget():
    with pytest.raises(Invalid, match="too much data"):
        render(["${{ input.big }}"] * 1000, {"input": {"big": "a" * 10**6}})


def test_data_at_the_stated_limits_can_be_worked_on():
    rows = [{"id": n, "name": f"user {n}", "note": "x" * 60} for n in range(10_000)]
    names = "input.rows | selectattr('id', 'even') | sort(attribute='name') | map(attribute='name')"
    assert render("${{ " + names + " | join('\\n') | upper | length }}", {"input": {"rows": rows}}) == 49_444


@pytest.mark.parametrize(
    ("condition", "when_well", "when_failed"),
    [
        ("failure()", False, True),
        (" ${{ success() }}\n", True, False),
        ("always() and input.n > 1", True, True),
        ("input.none", False, False),
    ],
)
def test_conditions(condition, when_well, when_failed):
    checked = check_condition(condition)
    assert holds(checked, VARIABLES, failed=False) is when_well
    assert holds(checked, VARIABLES, failed=True) is when_failed


def rendered(step, **values):
    return render_step(load(pipeline(step)).steps[0], {"input": values})


@pytest.mark.parametrize("data", [{"cut_off": {"json": "17:00"}}, {"exit_code": 0, "cut_off": {"json": "17:00"}}])
def test_users_data_is_not_taken_for_a_note_about_a_cut_off_value(data):
    variables = {"input": data, "steps": {"a": {"output": {"exit_code": 0, "json": data}}}}
    for path in ("input", "steps.a.output.json"):
        read = f"[{path}.json | default(1), {path}.get('json'), 'json' in {path}]"
        assert render("${{ " + read + " }}", variables) == [1, None, False]


def test_a_note_about_a_cut_off_value_counts_wherever_an_output_stands():
    def variables(output):
        steps = {"one": {"output": output}, "many": {"output": [None, dict(output)]}}
        return {"steps": steps, "item": dict(output), "schedule": {"previous": {"output": dict(output)}}}

    note = {"cut_off": {"body": "it was 5 MB"}}
    for path in ("steps.one.output", "steps.many.output[1]", "item", "schedule.previous.output"):
        text = "${{ " + path + ".body | default(1) }}"
        assert render(text, variables(note)) == 1
        with pytest.raises(Invalid, match="it was 5 MB"):
            render(text, variables({"status": 200, "headers": {}, **note}))


def test_env_arguments_and_stdin_are_always_text():
    step = "run: {run: [echo, '${{ input.a }}'], stdin: '${{ input.b }}'}\nenv: {A: '${{ input.a }}'}"
    assert rendered(step + "\ncwd: ${{ input.b[0] }}", a=INPUT["nasty"], b=[1]) == (
        {"run": ["echo", INPUT["nasty"]], "stdin": "[1]"},
        {"A": INPUT["nasty"]},
        "1",
    )


def test_only_the_start_of_a_url_is_used_as_it_is():
    step = "http: ${{ input.base }}/${{ input.q }}?q=${{ input.q }}&d=/${{ '..' }}"
    config, _, _ = rendered(step, base="http://a.example/v1", q="a/b &é#")
    assert config == {"url": "http://a.example/v1/a%2Fb%20%26%C3%A9%23?q=a%2Fb%20%26%C3%A9%23&d=/.."}


@pytest.mark.parametrize(
    ("step", "value", "cause"),
    [
        ("http: http://a/users/${{ input.v }}/keys", "..", "path"),
        ("http: {url: 'http://a', headers: {A: 'x ${{ input.v }}'}}", "a\r\nB: c", "line break"),
        ("http: {url: 'http://a', headers: '${{ input.v }}'}", {"A\nB": "c"}, "header name"),
        ("http: {url: 'http://a', expect_status: '${{ input.v }}'}", "ok", "integer"),
        ("workflow: {name: child, input: '${{ input.v }}'}", [1], "object"),
        ("run: x\nenv: {A: '${{ input.v }}'}", "a\0", "NUL"),
        ("run: x\ncwd: ${{ input.v }}", None, "cwd is empty"),
    ],
)
def test_data_that_would_change_the_meaning_of_a_step_is_refused(step, value, cause):
    with pytest.raises(Invalid, match=cause):
        rendered(step, v=value)
