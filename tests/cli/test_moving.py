from tests.support.checkouts import checkout


def test_vars_and_sent_files_go_to_another_home_by_export_and_import(alone, tmp_path):
    files = {"w.yaml": 'steps: [{run: [./say.sh, "${{ vars.WORD }}"]}]', "say.sh": '#!/bin/sh\necho "$1"'}
    checkout(tmp_path / "jobs", files)
    alone("var set WORD -- --hello")
    assert "jobs/say.sh" in alone("apply jobs --with-files --dry-run").stdout.splitlines()
    alone("apply jobs --with-files")
    assert "leaves behind" not in alone("export all.yaml").stderr
    alone("run -w w --delay 1h")
    assert "leaves behind 1 queued, delayed or running run." in alone("export all.yaml").stderr
    alone("var delete WORD")
    assert alone.json("var list") == []
    other = {"ONBEAT_HOME": str(tmp_path / "other")}
    assert "1 workflow, 0 schedules" in alone("import all.yaml", **other).stderr
    assert "--hello" in alone("run -w w", **other).output
