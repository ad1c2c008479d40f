import pytest

from onbeat.core.errors import InvalidFile
from tests.workflows.support import load, pipeline

OK = pipeline("run: x")


def env(expression):
    return pipeline(f"run: x\nenv:\n  A: ${{{{ {expression} }}}}")


def schema(text):
    return OK + "input_schema:\n  " + text.replace("\n", "\n  ")


REFUSED = [
    ("", 1, "steps or nodes"),
    ("echo hello", 1, "call it from a `run` step"),
    (OK + "timeout: 0", 3, "more than zero, with a unit, such as 1s"),
    ("name: x\nsteps: []", 2, "no steps"),
    ("run: x", 1, "belongs in a step"),
    ("steps: {a: {run: x}}", 1, "write nodes"),
    ("nodes: [{run: x}]", 1, "write steps"),
    (OK + "nodes: {a: {run: x}}", 3, "keep one"),
    (OK + "timeuot: 1s", 3, "Did you mean 'timeout'?"),
    (OK + "timeout: 30", 3, "add a unit"),
    (OK + "requires: [a, b]", 3, "one capability"),
    (OK + "env: [A=1]", 3, "NAME: value"),
    (OK + "concurrency:\n  limit: 0", 4, "whole number"),
    (OK + "concurrency: {policy: cancel_running}", 3, "Did you mean 'cancel-running'?"),
    (OK + "concurrency:\n  group: ${{ secrets.A }}", 4, "only input"),
    (OK + "throttle: {limit: 1}", 3, "period"),
    (OK + "output: ${{ steps.step2.output }}", 3, "Did you mean 'step1'?"),
    (pipeline("echo hello"), 2, "run: echo hello"),
    (pipeline("command: x"), 2, "Did you mean 'run'?"),
    (pipeline("run: x\ndepends_on: a"), 3, "Did you mean 'needs'?"),
    (pipeline("id: a"), 2, "does nothing"),
    (pipeline("run:"), 2, "empty"),
    (pipeline("run: x\nsleep: 1s"), 3, "one action"),
    (pipeline("run: x\npoll: {every: 1m}"), 3, "needs a timeout"),
    (pipeline("run: x\npoll: {timeout: '25:00'}"), 3, "not a time of day"),
    (pipeline("run: x\npoll: {timeout: 1h, until: failure()}"), 3, "only in `if`"),
    (pipeline("sleep: 1s\npoll: {timeout: 1h}"), 3, "executes something"),
    (pipeline("run: x\nif: output.ok"), 3, "only in the `until`"),
    (pipeline("approve: Go\ncontinue_on_error: true"), 3, "unapproved"),
    (pipeline("approve: Go\nfor_each: [1]"), 3, "ask once"),
    (pipeline("approve:\n  message: Go\n  approvers:"), 4, "approvers"),
    (pipeline("approve:\n  message: Go\n  input_schema: {type: array}"), 4, "always an object"),
    (pipeline("run: x\nwith: {stdin: y}"), 3, "uses: shell"),
    (pipeline("run: [ -f x ]"), 2, "quote a shell test"),
    (pipeline("uses: chat.pots"), 2, "Did you mean 'chat.post'?"),
    (pipeline("uses: script"), 2, "unknown node kind"),
    (pipeline("uses: chat.post\nwith:\n  text: x"), 3, "chat.post.webhook is required"),
    (pipeline("uses: chat.post\nwith:\n  webhook: https://a\n  txet: x"), 5, "Did you mean 'text'?"),
    (pipeline("uses: reprice\nwith:\n  currency: 1"), 4, "type string, not integer"),
    (pipeline("uses: reprice\nrequires: gpu"), 3, "remove requires"),
    (pipeline("http: example.com"), 2, "https://"),
    (pipeline("http:\n  url: http://a\n  timeout: 1s"), 4, "one level up"),
    (pipeline("http:\n  url: http://a\n  expect_status: x${{ 1 }}"), 4, "integer"),
    (pipeline("http:\n  url: http://a\n  body: {a: 1}"), 4, "use json"),
    (pipeline('http:\n  url: http://a\n  headers:\n    A: "x\\ny"'), 5, "line break"),
    (pipeline("sleep: 5"), 2, "add a unit"),
    (pipeline("sleep: {until: noon}"), 2, "not a time"),
    (pipeline("sleep: {}"), 2, "either"),
    (pipeline("workflow: a@latest"), 2, "NAME@3"),
    (pipeline("run: x\nretries: {delay: 1s}"), 3, "needs max"),
    (pipeline("run: x\nretries: {max: 1, backoff: 0.5}"), 3, "backoff"),
    (pipeline("run: x\ncontinue_on_error: yes"), 3, "true or false"),
    (pipeline("run: x\ntimeout: ${{ input.t }}"), 3, "cannot hold an expression"),
    (pipeline("run: x\nfor_each: input.items"), 3, "${{ input.items }}"),
    (pipeline("run: x\nmax_parallel: 2"), 3, "for_each"),
    (pipeline("run: x\nif: ${{ input.a }} == 1"), 3, "one expression"),
    (pipeline("run: x\nif: input.a && input.b"), 3, "write and in place of &&"),
    (pipeline("run: x\nif: always"), 3, "always()"),
    (pipeline("run: x\nif:"), 3, "empty"),
    (pipeline("{id: a, run: x}", "{id: a, run: x}"), 3, "first on line 2"),
    (pipeline("run: x\nid: " + "a" * 101), 3, "up to 100"),
    ("nodes:\n  a:\n    id: b\n    run: x", 3, "the key is the id"),
    (pipeline("{id: build, run: x}", "run: x\nneeds:\n- biuld"), 5, "Did you mean 'build'?"),
    ("nodes:\n  a: {run: x, needs: b}\n  b: {run: x, needs: a}", 2, "a -> b -> a"),
    (pipeline("{run: x, needs: step9999}", *["run: x"] * 9998), 2, "cycle"),
    (pipeline("{id: a, run: x}", "needs: []\nsleep: ${{ steps.a.output }}"), 4, "add a to its needs"),
    (pipeline("code: |\n  x = 1\n  return steps.get('b')", "{id: b, run: x}"), 4, "not upstream"),
    (env("steps.step1.output"), 4, "itself"),
    (env("steps.fetch-orders.output"), 4, 'steps["fetch-orders"]'),
    (env("input.user-name"), 4, 'input["user-name"]'),
    (env("steps.a.stdout"), 4, "steps.a.output.stdout"),
    (env("inputs.a"), 4, "Did you mean 'input'?"),
    (env("input.a | uper"), 4, "'upper'"),
    (env("input.a +"), 4, "syntax error"),
    (env("item"), 4, "for_each"),
    (env("failure()"), 4, "only in `if`"),
    (pipeline("run: x\nenv:\n  A: |\n    one\n    ${{ input.a }"), 6, "no closing }}"),
    (pipeline("run: x\nenv:\n  ${{input.a}}: b"), 4, "key cannot hold"),
    (
        pipeline('run: |\n  true\n  echo "hi ${{ input.who }}"'),
        4,
        '`run: echo "hi ${WHO}"` with `env: {WHO: "${{ input.who }}"}`',
    ),
    (pipeline("run: [bash, -ec, 'echo ${{ input.a }}']"), 2, "pass it in env"),
    (pipeline("code: return ${{ input.n }} + 1"), 2, 'input["n"]'),
    (pipeline("code: return '${{ secrets.K }}'"), 2, 'os.environ["K"]'),
    (pipeline("code: |\n  a = 1\n\n  b = = 2"), 5, "Python syntax error"),
    (pipeline("code: |\n  a = 1\n  break"), 4, "outside loop"),
    (pipeline("code: yield 1"), 2, "return a list"),
    (pipeline("code: return " + "1+" * 100_000 + "1"), 2, "nested too deeply"),
    (schema("properties:\n  a:\n    type: str"), 6, "must be string, number"),
    (schema("properties:\n  a: {required: true}"), 5, "required: [name]"),
    (schema("properties:\n  a: {pattern: '('}"), 5, "regex"),
    (schema("properties:\n  a:\n    type: integer\n    default: x"), 7, "default"),
    (schema("ref: {type: string}"), 3, "under properties"),
    (schema("type: array"), 4, "always an object"),
    (schema("$schema: urn:unknown"), 4, "unknown $schema"),
    (schema("properties:\n  a:\n    $ref: other.json"), 6, "nothing is ever fetched"),
    (schema("properties:\n  a:\n    $ref: '#/$defs/b'"), 6, "points at nothing"),
    (schema("allOf: [{$ref: '#'}]"), 3, "back to itself"),
    (schema("not: " + "{not: " * 97 + "{type: 1}" + "}" * 97), 4, "a type must be"),
    (pipeline(*["run: x"] * 10_001), 1, "limit is 10,000"),
    (pipeline("run: x\nfor_each: [" + "1," * 10_001 + "]"), 3, "limit is 10,000"),
    ("env: {A: " + "x" * 50_000 + "}\n" + pipeline(*["run: x"] * 1000), 1, "each step"),
]


@pytest.mark.parametrize(("text", "line", "advice"), REFUSED, ids=lambda value: ascii(value)[-30:])
def test_refusals_name_the_line_and_a_fix(text, line, advice):
    with pytest.raises(InvalidFile) as refusal:
        load(text)
    error = refusal.value
    assert advice in error.cause
    assert error.file == "flow.yaml"
    assert error.line == line
    assert error.message.count("\n") <= 1
    assert len(error.message) < 400
