import shutil

import pytest

LOOK = "import os\nfolder = os.environ['ONBEAT_' + 'RUN_DIR']\n"


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_script_that_a_step_calls_finds_the_runs_folder(rig, is_alone):
    (rig.folder / "script.sh").write_text('mkdir "$ONBEAT_RUN_DIR/tmp" && echo made')
    source = "if item:\n    import subprocess\n    return subprocess.getoutput('sh script.sh')"
    items = [0, 1, 1, 0, 0, 1]
    expected = ["made" if item else None for item in items]
    assert [rig.python(source, variables={"item": n}, is_alone=is_alone).output for n in items] == expected
    together = [rig.code(source + "\n", variables={"item": n}, is_alone=is_alone) for n in items]
    rig.finish(*together)
    assert [step.output for step in together] == expected


def test_the_steps_of_a_run_get_its_folder_and_keep_their_imports(rig):
    (rig.folder / "helper.py").write_text("print('loading')")
    first, second = (rig.python(f"import helper\n{LOOK}return folder, os.path.isdir(folder)") for _ in range(2))
    assert (first.output, second.output, second.text) == ([first.run_dir(), True], [second.run_dir(), True], "")


def test_no_folder_is_made_for_a_step_that_cannot_see_it(rig):
    assert rig.python("import json, time\nreturn json.dumps(time.time() > 0)").output == "true"
    assert not (rig.root / "runs").exists()


def test_a_folder_that_cannot_be_made_fails_the_step(rig):
    (rig.root / "runs").write_text("in the way")
    assert "NotADirectoryError" in rig.python("try: import os\nexcept Exception: pass\nopen('x', 'w')").error


@pytest.mark.parametrize(
    "use",
    [
        "",
        "open(folder + '/left', 'w').close()",
        "open(folder + '/input.json', 'r+').write('[0]')",
        "os.remove(folder + '/input.json')",
        "shutil.rmtree(folder)",
    ],
)
def test_a_lone_step_finds_its_own_input_and_nothing_else(rig, use):
    source = (
        f"import shutil\n{LOOK}found = os.listdir(folder), open(folder + '/input.json').read()\n{use}\nreturn found"
    )
    for given in ([1000], [1], [1]):
        assert rig.python(source, variables={"input": given}, is_alone=True).output == [["input.json"], str(given)]
    assert not list(rig.root.rglob("left"))


def test_a_workers_folders_are_made_again_when_deleted(rig):
    source = f"{LOOK}return folder, os.listdir(folder), os.listdir()"
    first = rig.python(source, is_alone=True, cwd=None).output
    shutil.rmtree(first[0].rpartition("/")[0])
    assert rig.python(source, is_alone=True, cwd=None).output == first
