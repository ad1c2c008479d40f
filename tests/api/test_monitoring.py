"""Health, metrics and status."""

import os

from prometheus_client.parser import text_string_to_metric_families

from onbeat.core.clock import MINUTE, SECOND
from onbeat.server.config import Config
from onbeat.server.embedded import Embedded
from tests.api.served import SHELL, bearer, refusal
from tests.support import backends
from tests.support.processes import eventually
from tests.support.rig import FakeClock


def figures(api):
    response = api.bare.get("/metrics", headers=bearer(api.key))
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(response.text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_health_follows_the_ticker(api):
    api.rig.pump()
    assert (api.bare.get("/healthz").json(), api.bare.head("/healthz").status_code) == ({"status": "ok"}, 200)
    api.rig.clock.advance(api.rig.system.engine.lease_ms)
    assert refusal(api.bare.get("/healthz")) == (503, "unavailable")
    api.rig.pump()
    assert api.bare.get("/healthz").status_code == 200
    api.rig.embedded.call(api.rig.system.drain())
    assert api.bare.get("/healthz").status_code == 503


def test_a_server_without_a_ticker_is_not_healthy(serve, make_rig):
    assert serve(make_rig(ticking=False, work="none")).bare.get("/healthz").status_code == 503


def test_while_the_store_is_away_strangers_get_503_and_no_detail(serve, make_rig):
    api = serve(make_rig("postgres"))
    name = api.rig.config.database.rpartition("/")[2]
    assert api.bare.get("/healthz").status_code == 200
    with backends.connect(backends.SERVERS["postgres"], isolation_level="AUTOCOMMIT") as admin:
        admin.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            admin.exec_driver_sql(
                f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'"
            )
            for response in (api.bare.get("/healthz"), api.http.get("/runs", headers=bearer("obk_wrong"))):
                assert refusal(response) == (503, "unavailable")
                assert "the store" in response.text and name not in response.text
        finally:
            admin.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert api.bare.get("/healthz").status_code == 200


def test_metrics_count_ticks_lag_durations_and_the_queue(api):
    assert figures(api)["onbeat_ticks_total", "skipped:overlap"] == 0
    api.client.schedules.create(interval="1m", **api.rig.node("sleep", duration="90s"))
    api.client.runs.start(**SHELL, requires="gpu")
    api.rig.advance("2m59s")
    api.rig.clock.advance(3000)
    api.rig.pump()
    found = figures(api)
    assert (found["onbeat_ticks_total", "triggered"], found["onbeat_ticks_total", "skipped:overlap"]) == (2, 1)
    assert (found["onbeat_tick_lag_seconds_count",], found["onbeat_tick_lag_seconds_sum",]) == (3, 2)
    assert found["onbeat_run_duration_seconds_sum", "succeeded"] == 90
    assert (found["onbeat_queue_depth", "gpu"], found["onbeat_queue_depth", "polyglot"]) == (1, 0)
    assert (found["onbeat_live_runs", "queued"], found["onbeat_live_runs", "running"]) == (1, 1)


def test_metrics_say_how_each_named_schedule_is_doing_up_to_a_limit(api):
    schedules, nap = api.client.schedules, api.rig.node("sleep", duration="10s")
    schedules.create_many([{"name": f"old-{n}", "interval": "1d", **nap} for n in range(1_000)])
    schedules.create(name="good", interval="1m", **nap)
    schedules.create(name="late", interval="1d", expectEvery="1m", **nap)
    schedules.create(interval="1m", **nap)
    api.rig.advance("70s")
    found, success = figures(api), "onbeat_schedule_last_success_timestamp_seconds"
    assert (found[success, "good"], found[success, "late"]) == (api.rig.clock.wall / SECOND, 0)
    assert (found["onbeat_schedule_failing", "good"], found["onbeat_schedule_failing", "late"]) == (0, 1)
    assert sum(key[0] == success for key in found) == 1_000
    schedules.delete("late")
    assert not any("late" in key for key in figures(api))


def test_status_shows_instances_the_backlog_and_what_fails(any_api):
    client, rig = any_api.client, any_api.rig
    failing = rig.node("shell", run="exit 3")
    client.handlers.set("alert", on="run.failed", **failing)
    client.schedules.create(name="broken", interval="1m", **failing)
    client.runs.start(**SHELL, requires="gpu")
    rig.advance("1m")
    client.maintenance(True)
    status = client.status()
    (instance,) = status["instances"]
    assert (instance["pid"], instance["busy"], instance["provides"]) == (os.getpid(), 0, ["polyglot"])
    assert (status["ticking"], status["maintenance"]) == (True, True)
    assert (status["queued"], status["running"], status["backlog"]) == (1, 0, {"gpu": 1})
    assert [schedule["name"] for schedule in status["failing"]] == ["broken"]
    assert [run["tags"] for run in status["failedHandlers"]] == [["handler:alert"]]


def test_an_idle_server_with_a_long_lease_stays_healthy(tmp_path):
    clock = FakeClock()
    with Embedded(Config(tmp_path / "home", ticking=True, lease_ms=10 * MINUTE), clock) as server:
        loop = server.system.loop
        eventually(lambda: server.client.status()["ticking"] and not loop.has_work())
        clock.advance(30 * SECOND)
        eventually(loop.is_healthy, 10)
