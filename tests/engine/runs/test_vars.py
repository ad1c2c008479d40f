"""Settings of the installation that are not secret."""

import pytest

from onbeat.core.errors import Invalid, NotFound, TooLarge

GREET = """
steps:
  - if: vars.ENABLED | default("yes") == "yes"
    run: echo "$PLACE"
    env: {PLACE: "${{ vars.REGION }}"}
output: ${{ vars.REGION }}
"""


def test_steps_read_the_current_value_unmasked_also_on_a_separate_worker(make_rig, neighbour):
    server = make_rig(work="none")
    worker = neighbour(server, ticking=False)

    def run():
        run_id = server.start(GREET)
        return worker.until(
            lambda: server.pump() or ((found := server.client.runs.get(run_id))["finishedAt"] and found)
        )

    assert "onbeat var set REGION VALUE" in run()["error"]
    for value in ("eu-west-1", "süd $(x)"):
        server.client.vars.set("REGION", value)
        ended = run()
        assert (ended["output"], server.log(ended["id"])) == (value, f"{value}\n")
    server.client.vars.set("ENABLED", "no")
    assert run()["steps"][0]["status"] == "skipped"


def test_vars_are_set_listed_and_deleted(rig):
    stored = rig.client.vars
    for name, value in (("a", "1"), ("A", ""), ("a", "2")):
        stored.set(name, value)
    for name, value, error in (("b c", "1", Invalid), ("b", "\0", Invalid), ("b", "x" * 65_537, TooLarge)):
        with pytest.raises(error):
            stored.set(name, value)
    assert {each["name"]: each["value"] for each in stored.list()} == {"a": "2", "A": ""}
    stored.delete("a")
    with pytest.raises(NotFound, match="no var 'a'"):
        stored.delete("a")
    assert [each["name"] for each in stored.list()] == ["A"]
