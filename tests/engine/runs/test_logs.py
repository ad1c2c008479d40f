"""Output of any size and encoding, and the log that keeps it."""

import re

from onbeat.engine.runs import log_buffer
from tests.engine.support import begun, blocked, ended, release
from tests.support.rig import steps_of

MARKER = re.compile(r"\n\[… ([\d,]+) characters of log dropped …\]\n")


def test_a_log_past_the_limit_keeps_its_start_and_its_end_and_counts_the_rest(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    monkeypatch.setattr(log_buffer, "LONGEST_LOG", 2**20)
    run = rig.run("""
        steps:
          - id: flood
            run: |
              echo START >&2
              head -c 5000000 /dev/zero | tr '\\0' e >&2
              head -c 5000000 /dev/zero | tr '\\0' o
              echo END
          - {id: reader, run: [echo, "${{ steps.flood.output.stdout }}"]}
    """)
    flood, reader = steps_of(run).values()
    assert flood["status"] == "succeeded"
    assert "stdout was cut off" in reader["error"]

    head, dropped, tail = MARKER.split(rig.log(run["id"], "flood"))
    head, _, notice = head.rpartition("\n")
    assert "too long" in notice
    assert head.startswith("START\neee")
    assert tail.endswith("oooEND\n")
    assert 2**20 * 1.5 <= len(head) + len(tail) < 2**20 * 1.6
    assert len(head) + int(dropped.replace(",", "")) + len(tail) == 10_000_010


def test_output_that_is_not_utf8_is_stored_and_a_split_letter_stays_whole(rig):
    run_id = rig.start(rf"""
        steps:
          - run: printf 'a\262b\000c\n\303'; {blocked("half")}; printf '\251\n'
          - run: printf 'bad \262\000' >&2; exit 4
    """)
    begun(rig, "half")
    rig.until(lambda: rig.log(run_id))
    release(rig, "half")

    run = ended(rig, run_id)
    assert run["steps"][0]["output"] == {"exit_code": 0, "stdout": "a\ufffdb\0c\né"}
    assert rig.log(run_id, "step1") == "a\ufffdb\ufffdc\né\n"
    assert run["error"].endswith("4: bad \ufffd\ufffd")


def test_characters_that_a_database_refuses_stop_nothing(rig):
    rig.client.handlers.set(
        "odd", on="run.failed", condition="event.input[event.input.text]", **rig.node("shell", run=":")
    )
    run = rig.run(
        r"""
        steps:
          - code: print("\ud800"); raise ValueError("\0 \ud800")
        """,
        input={"text": "\0"},
    )
    assert rig.client.runs.list(tags=["handler:odd"])[0]["status"] == "failed"
    assert "ValueError: \ufffd" in run["error"]


def test_a_log_is_followed_live_to_the_end_of_its_run(rig):
    run_id = rig.start(f"steps: [run: 'echo one; {blocked('work')}; echo two', code: print('three')]")
    events = rig.client.runs.follow(run_id)
    rig.until(lambda: rig.log(run_id))
    first = next(data for name, data in events if name == "log")
    assert first["text"] == "one\n"

    release(rig, "work")
    rig.settle()
    *rest, (last, run) = events
    assert "".join(data["text"] for name, data in rest if name == "log") == "two\nthree\n"
    assert (last, run["status"]) == ("end", "succeeded")
    resumed = rig.client.runs.follow(run_id, cursor=first["cursor"], step="step1")
    assert [data["text"] for name, data in resumed if name == "log"] == ["two\n"]


def test_each_attempt_and_item_has_a_log_of_its_own(sqlite_rig):
    run_id = sqlite_rig.start("steps: [{for_each: [a, b], run: echo $ONBEAT_ITEM; exit 1, retries: 1}]")
    sqlite_rig.advance("1s")
    chunks = sorted((each["item"], each["attempt"], each["text"]) for each in sqlite_rig.client.runs.logs(run_id))
    assert chunks == [(0, 1, "a\n"), (0, 2, "a\n"), (1, 1, "b\n"), (1, 2, "b\n")]
