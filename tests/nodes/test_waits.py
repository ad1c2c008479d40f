import pytest

from onbeat.nodes.protocol import RunChild, Wait


@pytest.mark.parametrize(
    ("kind", "config", "answer"),
    [
        ("sleep", {"duration": "1m30s"}, Wait(duration_ms=90_000)),
        ("sleep", {"duration": "0s"}, Wait(duration_ms=0)),
        ("sleep", {"duration": 0}, Wait(duration_ms=0)),
        ("sleep", {"until": "2030-01-01T00:00:00Z"}, Wait(until=1_893_456_000_000)),
        ("workflow", {"name": "deploy@2"}, RunChild("deploy@2", {})),
        ("workflow", {"name": "deploy", "input": {"a": 1}}, RunChild("deploy", {"a": 1})),
    ],
)
def test_the_answer_comes_within_start(rig, kind, config, answer):
    assert rig.start(rig.step(kind, config)).answers == [answer]


@pytest.mark.parametrize(
    ("kind", "config", "error"),
    [
        ("sleep", {"duration": 5}, "add a unit"),
        ("sleep", {"until": None}, "either a duration or `until`"),
        ("sleep", {"until": "whenever"}, "not a time"),
        ("workflow", {"name": "a", "input": [1]}, "`input` must be a map"),
        ("slep", {}, "Did you mean 'sleep'?"),
    ],
)
def test_bad_config(rig, kind, config, error):
    assert error in rig.start(rig.step(kind, config)).error


def test_a_run_passes_straight_through_a_sleep_of_zero(sqlite_rig):
    text = "steps: [sleep: 0s, sleep: '${{ input.n }}m', {run: exit 0, retries: {max: 1, delay: 0m}}]"
    assert sqlite_rig.run(text, input={"n": 0})["status"] == "succeeded"
