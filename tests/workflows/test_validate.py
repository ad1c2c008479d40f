import json

from tests.workflows.support import pipeline

CLOSED = """\
input_schema:
  additionalProperties: false
  properties:
    days: {type: integer}
    user: {additionalProperties: false, properties: {name: {}}}
    extra: {type: object}
"""
MANY = """\
timeuot: 1s
priority: top
schedules:
  - {name: a, every: 5}
  - {name: b, cron: "61 * * * *"}
steps:
  - id: first
    command: ls
  - id: second
    run: |
      true
      if true; then echo
    timeout: 30
    retries: {max: x, backoff: 0}
    env:
      A: ${{ steps.frist.output }}
      B: ${{ input.dyas }}
  - sleep: ${{ steps.second.output.stdot }}
    needs: [secnd]
  - just text
"""


def errors(rig, text, file=None):
    found = rig.client.workflows.validate(text, file)
    assert found["valid"] == (not found["errors"])
    return [(error["line"], error["message"]) for error in found["errors"]]


def reading(expression, first="run: x", more=""):
    return pipeline(f"id: a\n{first}", f"run: x\nenv:\n  A: ${{{{ {expression} }}}}{more}") + CLOSED


def python(source):
    return pipeline("{id: a, run: x}", f"code: {json.dumps(source)}") + CLOSED


def test_every_error_is_reported_once_in_the_order_of_its_lines(sqlite_rig):
    expected = [
        *((1, "'timeout'"), (2, "priority"), (4, "add a unit"), (5, "61"), (8, "'run'"), (12, "says bash")),
        *((13, "add a unit"), (14, "max"), (14, "backoff"), (16, "'first'"), (17, "'days'"), (18, "'stdout'")),
        *((19, "'second'"), (20, "must be a map")),
    ]

    found = errors(sqlite_rig, MANY + CLOSED)

    assert [line for line, _ in found] == [line for line, _ in expected]
    assert all(part in message for (_, message), (_, part) in zip(found, expected, strict=True)), found
    assert sqlite_rig.client.workflows.validate(MANY)["line"] == 1
    assert len(errors(sqlite_rig, pipeline(*["command: x"] * 150))) == 100
    inherited = "env: {A: '${{ steps.no.output }}', B: '${{ input.no }}'}\n" + pipeline(*["run: x"] * 150) + CLOSED
    assert [line for line, _ in errors(sqlite_rig, inherited)] == [1, 1]
    declarations = "vars:\n  A: [b]\n  B:\nhandlers:\n  h: {run: x}"
    assert [line for line, _ in errors(sqlite_rig, declarations, "onbeat.yaml")] == [2, 3, 5]


def test_what_cannot_work_is_found_and_can_still_be_stored(sqlite_rig):
    for text, part in [
        (reading("input.user.nmae"), "input.user never has the key 'nmae'. Did you mean 'name'?"),
        (reading("input.zone | upper"), "Add it to input_schema"),
        (reading("steps.a.output.stderr"), "It has exit_code, stdout"),
        (reading("steps.a.output.json.x", "http: https://a.example"), "'json'"),
        (reading("steps.a.output.who", "approve: Go"), "'who'"),
        (reading("steps.a.output.stdout", "run: x\nfor_each: [1]"), "it is a list"),
        (reading("steps.a.output[0].stdot", "run: x\nfor_each: [1]"), "'stdout'"),
        (reading("1", more="\npoll: {timeout: 1h, until: output.stdot}"), "'stdout'"),
        (python('return input["dyas"]'), "'days'"),
        (python('return steps["a"]["output"]["stdot"]'), "'stdout'"),
        (pipeline("run: echo 'open"), "says bash"),
        (pipeline("run: {run: fi, shell: /bin/sh -e}"), "says bash"),
    ]:
        [(_, message)] = errors(sqlite_rig, text)
        assert part in message
        assert sqlite_rig.client.workflows.set("stored", body=text)["created"]


def test_what_may_run_correctly_is_valid_and_nothing_is_run(sqlite_rig, tmp_path):
    guarded = ["input.no | default(1)", "input.get('no')", "input.no is defined", "'no' in input and input.no"]
    for text in [
        *map(reading, [*guarded, "input.extra.any", "input.items() | list", "steps.a.output.json.any"]),
        reading("steps.a.output.cut_off"),
        reading("input.no", more="\nif: input.no is defined"),
        reading("steps.a.output.any", "code: return {}"),
        reading("steps.a.output[0].stdout", "run: x\nfor_each: [1]"),
        reading("input.no") + "  patternProperties: {'^n': {}}",
        reading("input.no").replace("additionalProperties: false\n", "type: object\n"),
        python('try:\n  return input["no"]\nexcept KeyError:\n  pass'),
        python('return input["no"] if "no" in input else input.get("other")'),
        python('input = {}\nreturn input["no"]'),
        pipeline("run: {run: 'print(1', shell: python3}", "run: [echo, '(']"),
        pipeline("run: |\n  shopt -s extglob\n  ls !(a|b)", "run: |\n  exit 0\n  notes (not code"),
        pipeline(f"run: touch {tmp_path}/ran $(touch {tmp_path}/ran)"),
    ]:
        assert errors(sqlite_rig, text) == [], text
    assert not (tmp_path / "ran").exists()


def test_the_command_of_a_handler_is_checked_too(sqlite_rig):
    text = "handlers:\n  good: {on: run.failed, run: [if]}\n  bad: {on: run.failed, run: if true; then}\n"
    ((line, message),) = errors(sqlite_rig, text, "onbeat.yaml")
    assert line == 3 and message.startswith("bad shell text")


def test_only_the_first_faults_of_a_large_file_cost_a_hint(sqlite_rig):
    text = "nodes:\n" + "".join(f"  step_{n}: {{sleep: 1s, needs: [stpe_{n}]}}\n" for n in range(2_500))
    assert ["Did you mean" in message for _, message in errors(sqlite_rig, text)] == [True] * 4 + [False] * 96
