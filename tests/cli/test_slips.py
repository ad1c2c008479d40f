"""Everyday slips, which must not double a job, lose one, or do nothing in silence."""

import shlex
import time

from tests.support.processes import eventually

APP = "from onbeat import App\napp = App()\n@app.signal(every='1d')\ndef job(): pass\n"
FLOW = "schedules: [{every: 1d}]\nsteps: [{run: echo hi}]"


def test_dev_removes_nothing_for_a_file_that_is_empty_for_a_moment(alone, site):
    files = {site.folder / "jobs" / "billing.yaml": FLOW, site.folder / "app.py": APP}
    (site.folder / "jobs").mkdir()
    for file, text in files.items():
        file.write_text(text)
    dev = site.start("dev", "jobs", "app.py", "--port", "0").wait_until_ready()
    alone("schedule pause billing")
    before = alone.json("schedule list")
    for file in files:
        file.write_text("")
        eventually(lambda file=file: f"{file} is gone or defines nothing" in dev.log())
    assert "onbeat apply jobs app.py --prune" in dev.log()
    assert alone.json("schedule list") == before

    (site.folder / "app.py").write_text(APP + "(")
    eventually(lambda: "fail until" in dev.log())


def test_apply_names_what_is_left_over(cli, name):
    file = cli.write(f"flows/{name}.yaml", FLOW)
    cli("apply flows")
    file.unlink()
    said = cli("apply flows").stderr
    assert f"schedule {name}" in said
    assert "onbeat apply flows --prune" in said


def test_importing_again_prints_commands_that_double_nothing_and_keep_pauses(alone):
    jobs = "@daily backup.sh\n@daily held.sh\n"
    assert "resume --tag crontab" in alone("schedule import -", stdin=f"@daily same.sh\nPATH=/a\n{jobs}").stderr
    alone("schedule resume backup")
    alone("schedule pause held --reason incident")
    again = alone("schedule import - --tz Asia/Tokyo", stdin=f"@daily same.sh\nPATH=/b\n{jobs}@daily new.sh\n")
    assert "replaces backup" in again.stdout
    assert "keep their zone" in again.stderr
    for line in again.stderr.splitlines():
        for command in line.split(" && ") if line.startswith("  onbeat ") else ():
            alone(shlex.join(shlex.split(command)[1:]))
    found = {each["name"]: each["enabled"] for each in alone.json("schedule list")}
    assert found == {"same": False, "backup-2": True, "held-2": False, "new": True}


def test_only_a_crontabs_comments_may_be_in_another_encoding(cli):
    cli.write("tab", b"# caf\xe9\n@daily a.sh\n")
    assert len(cli.json("schedule import tab --dry-run")["jobs"]) == 1
    cli.write("tab", b"# caf\xe9\n@daily caf\xe9.sh\n")
    assert "tab:2: " in cli.refused("schedule import tab --dry-run")


def test_an_app_is_not_taken_for_a_script(cli):
    cli.write("app.py", APP)
    for command in ("run app.py", "schedule create app.py --every 1d"):
        assert "onbeat apply app.py" in cli.refused(command)
    cli("run app.py --as script")
    cli.write("both.py", APP + "if __name__ == '__main__': print('ran')")
    assert cli("run both.py").stdout == "ran\n"


def test_a_nodes_config_goes_back_as_it_came(cli, name):
    cli(f"schedule create --name {name} --every 1d --node shell --config", '{"run": "echo one"}')
    text = cli(f"schedule get {name} --body").stdout
    for file in ("copy", "copy.json"):
        cli.write(file, text.replace("one", file))
        updated = cli.json(f"schedule update {name} {file}")
        assert (updated["kind"], updated["config"]) == ("node", {"run": f"echo {file}"})
    assert "JSON" in cli.refused(f"schedule update {name} -", stdin=text.replace("}", ""))
    assert "--config @copy" in cli.refused(f"handler set {name} copy --on run.failed")


def test_history_explains_an_ended_schedule_and_a_past_pause(cli, name):
    cli.write(f"{name}.yaml", FLOW.replace("1d", "1d, until: 2020-01-01"))
    cli(f"apply {name}.yaml")
    assert "--until" in cli(f"schedule history {name}").stderr

    schedule = cli.id("schedule create --node sleep --every 100ms --config", '{"duration": "1ms"}')
    cli(f"schedule pause {schedule} --reason incident")
    time.sleep(0.15)  # past a deadline, by the server's real clock
    cli(f"schedule resume {schedule}")
    said = cli(f"schedule history {schedule}").stderr
    cli(f"schedule delete {schedule}")
    assert "(incident)" in said
