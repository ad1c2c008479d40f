"""Seeded: whatever is typed, the answer is a result or an OnbeatError."""

import json
import random
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from onbeat.core.errors import OnbeatError
from onbeat.core.values import to_json
from onbeat.expressions.operations import FILTERS, METHODS, TESTS
from onbeat.expressions.rendering import render, render_text
from onbeat.workflows.inputs import check_input
from onbeat.workflows.loading.steps import STEP_KEYS
from onbeat.workflows.rendering import render_step
from tests.workflows.support import load

ROUNDS = 1500
VARIABLES = {
    "input": {"a": [1, {"b": None}], "s": "x y", "team": "t", "ref": "r"},
    "steps": {},
    "secrets": {},
}
TRICKY = st.text("${}'\"\\ a\n#%", max_size=8)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(TRICKY.filter(lambda text: "${{" not in text), TRICKY, st.booleans()), max_size=4))
def test_the_splitter_finds_exactly_the_expressions(pieces):
    template = expected = ""
    for literal, quoted, nested in pieces:
        source = f"{{'k':{{'k':{quoted!r}}}}}.k.k" if nested else repr(quoted)
        template += literal + "${{" + source + "}}"
        expected += literal + quoted
    assert render_text(template, {}) == expected


def both_outcomes_occur(attempt):
    rng = random.Random(1)
    refused = 0
    for _ in range(ROUNDS):
        try:
            to_json(attempt(rng))
        except OnbeatError as error:
            assert error.message.encode()
            refused += 1
    assert 0 < refused < ROUNDS


def expression(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        atoms = "0 1 -1 2.5 99 'a' '' '%s' '{}' 'upper' 'odd' true null [] {} input input.a input.s input.no"
        return rng.choice(atoms.split())
    a, b, c = (expression(rng, depth - 1) for _ in range(3))
    arguments = rng.choice(["", "", b, f"{b}, {c}", f"attribute={b}"])
    return rng.choice(
        [
            f"({a} | {rng.choice(sorted(FILTERS))}({arguments}))",
            f"({a} is {rng.choice(sorted(TESTS))}({arguments}))",
            f"({a}).{rng.choice(sorted(set().union(*METHODS.values())))}({arguments})",
            f"({a} {rng.choice(['+', '-', '*', '/', '//', '%', '**', '~', '<', '==', 'in', 'or'])} {b})",
            rng.choice([f"{a}[{b}]", f"{a}[{b}:{c}]", f"{a}[{b}:, {c}]", f"[{a}, {b}]", f"{{{a}: {b}}}"]),
            rng.choice([f"range({arguments})", f"dict({arguments})", f"(-{a})", f"({a} if {b})"]),
        ]
    )


def mutated(rng, text, words):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 1)] = [rng.choice(rng.choice([words, tokens]))]
    return "".join(tokens)


NOISE = [*"[]{}:,-*&!|>'\"\\#%@\n\t \0é", "${{", "}}", "<<: ", "null", ".inf", "1e999", "[]", "{}", "? "]


def test_expressions():
    both_outcomes_occur(lambda rng: render("${{ " + expression(rng) + " }}", VARIABLES))
    both_outcomes_occur(lambda rng: render("${{" + mutated(rng, expression(rng, 2) + " }}", NOISE), VARIABLES))


def load_and_use(text):
    graph = load(text)
    to_json(graph)
    check_input(graph.input_schema, VARIABLES["input"])
    return [render_step(step, VARIABLES) for step in graph.steps if step.templated]


def test_damaged_files():
    docs = Path(__file__).parents[3] / "docs"
    pages = "".join((docs / page).read_text(encoding="utf-8") for page in ("files.md", "expressions.md"))
    blocks = re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL)
    both_outcomes_occur(lambda rng: load_and_use(mutated(rng, rng.choice(blocks), [*NOISE, "\ud800", *STEP_KEYS])))


def shapes(rng, keys, scalars, depth=3):
    roll = rng.random()
    if depth == 0 or roll < 0.35:
        return rng.choice([None, True, 0, 1, -1, 1.5, "", *scalars])
    if roll < 0.5:
        return [shapes(rng, keys, scalars, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(keys): shapes(rng, keys, scalars, depth - 1) for _ in range(rng.randrange(3))}


def test_values_of_the_wrong_shape():
    inner = "run url headers query json body method stdin source until name input max delay limit group period"
    scalars = ["x", "1s", "http://a", "shell", "http", "chat.post", "${{ input.a }}", "${{ input.s }}"]
    top = ["env", "cwd", "python", "name", "output", "concurrency", "throttle", "requires", "timeout"]

    def attempt(rng):
        def value():
            return shapes(rng, inner.split(), scalars)

        step = rng.choice([{}, {"run": "x"}, {"uses": rng.choice(scalars), "with": value()}])
        if rng.random() < 0.2:
            step = {"http": {"url": "http://a", rng.choice(inner.split()): value()}}
        file = {"steps": [step]}
        if rng.random() < 0.7:
            step[rng.choice(STEP_KEYS)] = value()
        else:
            file[rng.choice(top)] = value()
        return load_and_use(json.dumps(file))

    both_outcomes_occur(attempt)


def test_odd_schemas():
    keys = "$ref $id $defs $schema $anchor $dynamicRef type properties required allOf not default items a s"
    keys += " additionalProperties patternProperties pattern enum multipleOf dependencies"
    drafts = [f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 7)]
    scalars = ["#", "#/a", "#/$defs/a", "#/required/0", "a", "object", "(", "http://[", *drafts]

    def attempt(rng):
        schema = {"minProperties": 0, rng.choice(keys.split()): shapes(rng, keys.split(), scalars)}
        schema[rng.choice(["properties", "$defs"])] = {"a": {rng.choice(keys.split()): rng.choice(scalars)}}
        if rng.random() < 0.3:
            schema["$schema"] = rng.choice(drafts)
        return load_and_use(json.dumps({"steps": [{"run": "x"}], "input_schema": schema}))

    both_outcomes_occur(attempt)
