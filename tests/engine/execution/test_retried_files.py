"""A retry skips the steps that succeeded, so it needs the files that they left."""

import shutil
from pathlib import Path

import pytest

from onbeat.core.errors import OnbeatError
from onbeat.engine.execution import scratch
from tests.engine.support import ended, step
from tests.support.processes import eventually

LEAVES_FILES = 'echo $INPUT_NAME > "$ONBEAT_RUN_DIR/a"; echo $INPUT_NAME > b'


def failed_run(rig, name, first=LEAVES_FILES):
    body = f"""
        steps:
          - {{id: first, run: '{first}; echo "$ONBEAT_RUN_DIR"'}}
          - run: test -e {rig.folder}/fixed
          - run: '[ "$DIR" = "$ONBEAT_RUN_DIR" ]; cat "$DIR/a" b || true'
            env: {{DIR: "${{{{ steps.first.output.stdout }}}}"}}
    """
    run = ended(rig, rig.client.runs.start(kind="pipeline", body=body, input={"name": name})["id"])
    assert run["status"] == "failed"
    return run["id"], Path(step(rig, run["id"], "first")["output"]["stdout"])


def retried(rig, run_id):
    return ended(rig, rig.client.runs.retry(run_id)["id"])


def tidy(rig):
    rig.embedded.call(rig.system.worker_setup.tidy())


def test_each_retry_has_its_own_runs_files_at_the_same_path(sqlite_rig):
    rig = sqlite_rig
    (first, folder), (second, _) = failed_run(rig, "one"), failed_run(rig, "two")
    again = retried(rig, first)["id"]
    rig.advance("6d")
    again = retried(rig, again)["id"]
    tidy(rig)
    (rig.folder / "fixed").touch()
    assert retried(rig, second)["output"]["stdout"] == "two\ntwo"
    rig.advance("6d")
    tidy(rig)
    assert retried(rig, again)["output"]["stdout"] == "one\none"
    eventually(lambda: not list(folder.parent.iterdir()))


def test_a_retry_is_refused_when_another_took_the_files_over(sqlite_rig):
    run_id, _ = failed_run(sqlite_rig, "one")
    holder = retried(sqlite_rig, run_id)["id"]
    with pytest.raises(OnbeatError, match=f"its retry {holder} has taken them over"):
        sqlite_rig.client.runs.retry(run_id)


@pytest.mark.parametrize("cause", ["age", "newer failures"])
def test_a_retry_is_refused_when_the_files_are_gone(sqlite_rig, monkeypatch, cause):
    rig = sqlite_rig
    run_id, folder = failed_run(rig, "one")
    if cause == "age":
        rig.advance("8d")
    else:
        monkeypatch.setattr(scratch, "_FAILURES_KEPT", 1)
        failed_run(rig, "two")
    tidy(rig)
    eventually(lambda: not list(folder.parent.glob(folder.name + "*")))
    with pytest.raises(OnbeatError, match=r"step first left files .* they are gone"):
        rig.client.runs.retry(run_id)


def test_a_run_that_left_no_files_can_always_be_retried(sqlite_rig):
    rig = sqlite_rig
    run_id, folder = failed_run(rig, "one", first="true")
    shutil.rmtree(folder)
    (rig.folder / "fixed").touch()
    assert retried(rig, run_id)["status"] == "succeeded"
    assert rig.client.runs.retry(run_id)["id"]


def test_a_machine_that_lacks_the_files_fails_the_retry(sqlite_rig, neighbour):
    run_id, _ = failed_run(sqlite_rig, "one")
    (sqlite_rig.folder / "fixed").touch()
    assert "this worker does not have them" in retried(neighbour(sqlite_rig), run_id)["error"]
