"""The manual's examples that need real servers, typed into bash."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.docs.pages import ROOT, blocks, file_name
from tests.support.backends import throwaway_database, throwaway_redis
from tests.support.processes import Site, eventually

DOCS = ROOT / "docs"


def bash(site, script):
    env = {**site.env, "PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}"}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def start(site, page, **addresses):
    """Starts the processes of a page's first example, with these addresses for the variables that it sets."""
    example = blocks(DOCS / page, "sh")[0]
    assert set(re.findall(r"^export (\w+)", example, re.MULTILINE)) == set(addresses)
    (site.folder / "jobs").mkdir()
    (site.folder / "jobs/often.yaml").write_text("schedules: [{every: 1s}]\nsteps: [{run: echo done}]")
    for line in re.findall(r"^onbeat ([^&\n]+)", example, re.MULTILINE):
        site.start(*line.split(), *(["--port", "0"] if line.startswith("serve") else []), **addresses)
    for process in site.processes:
        process.wait_until_ready()
    with site.client() as client:
        run = eventually(lambda: client.runs.list(status="succeeded"))[0]
        client.schedules.pause("often")
    return run


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("service"))
    try:
        start(site, "operations.md")
        yield site
    finally:
        site.close()


def test_the_tutorial_works_from_top_to_bottom(service):
    (workflow,) = blocks(DOCS / "tutorial.md", "yaml")
    (service.folder / file_name(workflow)).write_text(workflow)

    printed = bash(service, "".join(blocks(DOCS / "tutorial.md", "sh")))

    assert re.search(r"\. holds \d files", printed)
    assert "skipped:overlap" in printed
    assert "sent a sample schedule.failing" in (service.folder / "alerts.txt").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_api(service):
    (example,) = blocks(DOCS / "api.md", "sh")
    (program,) = blocks(DOCS / "api.md", "python")

    bash(service, example.replace("http://127.0.0.1:4400", service.processes[0].url))
    subprocess.run([sys.executable, "-c", program], env=service.env, check=True)

    with service.client() as client:
        assert not client.schedules.get("rates")["enabled"]
        assert len(client.runs.list(tags=["schedule:rates"])) == 1


def test_the_metrics_to_alert_on_exist(service):
    with service.client() as client:
        key = client.keys.create("prometheus", "read")["key"]

    metrics = httpx.get(f"{service.processes[0].url}/metrics", headers={"Authorization": f"Bearer {key}"}).text

    named = set(re.findall(r"onbeat_\w+", (DOCS / "monitoring.md").read_text()))
    assert named
    assert named <= set(re.findall(r"^onbeat_\w+", metrics, re.MULTILINE))


def test_backup_and_restore(service):
    bash(service, blocks(DOCS / "backup.md", "sh")[0])

    assert "often" in service.cli("schedule", "list", ONBEAT_HOME="restored").stdout


def test_several_machines(site):
    with throwaway_database("postgres") as address:
        run = start(site, "deployment.md", ONBEAT_DB=address, ONBEAT_SECRET_KEY="a long random text")
        site.close()

    assert run["output"]["stdout"] == "done"


def test_redis_and_celery(site):
    with throwaway_redis() as address:
        run = start(site, "redis-and-celery.md", ONBEAT_SCHEDULE_STORE=address, ONBEAT_BROKER=address)
        site.close()

    assert run["output"]["stdout"] == "done"
