import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onbeat.core.errors import InvalidFile, TooLarge
from onbeat.core.yaml import load_yaml


@pytest.mark.parametrize("typed", ["on", "no", "Yes", "18:30", "2026-03-01", "1_000", "0b1", "=", "1.2.3"])
def test_what_yaml_1_1_would_convert_stays_text(typed):
    assert load_yaml(f"a: {typed}", "f") == {"a": typed}


def test_core_scalars_and_text_keys():
    assert load_yaml("[0755, 0o17, 0x1F, -3, 1.10, 1e3, True, ~, '1', !!str 1, {1: a, null: b}]", "f") == [
        *(755, 15, 31, -3, 1.1, 1000.0, True, None, "1", "1"),
        {"1": "a", "null": "b"},
    ]


def test_written_keys_beat_merged_ones_and_earlier_merges_beat_later():
    loaded = load_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}", "f")
    assert loaded["c"] == {"x": 0, "y": 1, "z": 2}


def test_bom_crlf_and_document_marks_change_nothing():
    assert load_yaml("\ufeff---\r\na: |\r\n  x\r\n  y\r\n---\r\n", "f") == {"a": "x\ny\n"}
    assert load_yaml("# nothing\n", "f") is None


TEXT = st.text(st.characters(codec="utf-8"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(JSON, st.sampled_from([None, "\t", 2]), st.booleans())
def test_any_json_reads_as_json(value, indent, escaped):
    assert load_yaml("\t" + json.dumps(value, indent=indent, ensure_ascii=escaped), "f") == value


def test_surrogate_pairs_in_json():
    assert load_yaml('{"a": "\\ud83d\\ude00"}', "f") == {"a": "😀"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(120))
REFUSED = [
    ("steps: []\nx: 1\nsteps: []", 3, "line 1 and line 3"),
    ('{"a": 1,\n\t"a": 2}', 2, "duplicate key 'a'"),
    ("a: 1\ncron: */5 * * * *", 2, "cron: '*/5 * * * *'"),
    ("- cron: * * * * *", 1, "cron: '* * * * *'"),
    ("cron: @daily", 1, "quote the whole value: cron: '@daily'"),
    ('a: 1\ncode: return {"a": 1}', 2, """code: 'return {"a": 1}'"""),
    ("run: echo Note: it's done", 1, "run: 'echo Note: it''s done'"),
    ("env: {A: ${{ input.a }}}", 1, "needs quotes"),
    ("a: 1\nrun: [echo, ${{ input.a }}]", 2, "needs quotes"),
    ("run: [ -f x ] && echo y", 1, "run: '[ -f x ] && echo y'"),
    ('run: "$HOME/x" now', 1, "quote the whole value"),
    ("run: ! grep -q x y", 1, "run: '! grep -q x y'"),
    ("a: !!python/object:os.system x", 1, "tag"),
    ("text: {{ input.a }}", 1, "${{"),
    ("a:\n\tb: 1", 2, "tab"),
    ('a: "x\nb: 1\n', 1, "never closes"),
    ('a: "C:\\data"', 1, "single quotes"),
    ("a: 1\nb:2\nc: 3", 2, "space after the colon"),
    ("a: [1, 2\nb: 1", 1, "brackets"),
    ("a:\xa0x\nb: 1", 1, "no-break space"),
    ("```yaml\na: 1\n```", 1, "Markdown fence"),
    ('// note\n{"a": 1}', 1, "use #"),
    ("a: *nowhere", 1, "&nowhere"),
    ("a: &a [*a]", 1, "alias"),
    ("a: {<<: 1}", 1, "takes a map"),
    ("a: 1\n---\nb: 2", 3, "second YAML document"),
    ("a: .nan", 1, "JSON cannot hold"),
    ("a: 123e456", 1, "quote it"),
    ("a: " + "9" * 5000, 1, "JSON cannot hold"),
    ("a: 1\nb: \x1b[0m", 2, "U+001B"),
    ("a: \0", 1, "binary"),
    ("a: \ud800", 1, "UTF-8"),
    (BOMB, 17, "aliases expand"),
    (DEEP_BY_ALIAS, 100, "100 levels"),
    ("[" * 101 + "]" * 101, 1, "100 levels"),
    ("[" * 500_000 + "]" * 500_000, 1, "100 levels"),
    ("- " * 400_000, 1, "100 levels"),
]


@pytest.mark.parametrize(("text", "line", "advice"), REFUSED, ids=lambda value: ascii(value)[:30])
def test_refusals_name_the_line_and_a_fix(text, line, advice):
    with pytest.raises(InvalidFile) as refusal:
        load_yaml(text, "f.yaml")
    assert advice in refusal.value.cause
    assert refusal.value.message.startswith(f"f.yaml:{line}: ")


def test_limits_are_inclusive():
    assert json.dumps(load_yaml("[" * 100 + "]" * 100, "f")) == "[" * 100 + "]" * 100
    assert len(load_yaml("x" * 2**20, "f")) == 2**20
    with pytest.raises(TooLarge, match="1 MiB"):
        load_yaml("é" * (2**19 + 1), "f")
