import os
import sys

import pytest

SCRIPTS = {
    "plain": '. "$(dirname "$0")/lib.sh"; echo "$WORD"\n',
    "run.sh": '#!/bin/sh -\n. "$(dirname "$0")/../project/lib.sh"; false; echo "$WORD"\n',
    "source.sh": (
        "#!/usr/bin/env bash\n"
        'cd "$(dirname "${BASH_SOURCE[0]}")/.."; . project/lib.sh\n'
        '[[ "${BASH_SOURCE[0]}" == "$0" && $LINENO == 3 ]] && echo "$WORD"\n'
    ),
    "guard.sh": '#!/bin/bash\n(return 0 2>/dev/null) || cat "$(dirname "$0")/word.txt"\n',
    "job.py": (
        "import pathlib, sys, lib\n"
        "assert sys.argv == [__file__] and __name__ == '__main__'\n"
        "assert pathlib.Path(__file__).with_name('word.txt').exists()\n"
        "print(lib.WORD)\n"
    ),
    "other": '#!/usr/bin/env ./reader\ncat "$(dirname "$0")/../project/word.txt"\n',
}


def run_script(rig, name, source, **settings):
    config = {"source": source, "filename": name, "folder": str(rig.folder)}
    return rig.run("script", config, **settings)


@pytest.mark.parametrize("on_disk", ["unchanged", "edited", "gone", "saved on Windows"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_stored_text_runs_and_finds_its_siblings(rig, name, on_disk):
    source = SCRIPTS[name]
    (rig.root / "reader").symlink_to("/bin/sh")
    (rig.folder / "lib.sh").write_text("WORD=sibling")
    (rig.folder / "lib.py").write_text("WORD = 'sibling'")
    (rig.folder / "word.txt").write_text("sibling")
    if on_disk == "saved on Windows":
        source = "\ufeff" + source.replace("\n", "\r\n")
    if on_disk != "gone":
        (rig.folder / name).write_text("exit(9)" if on_disk == "edited" else source)
    before = sorted(os.listdir(rig.folder))
    assert run_script(rig, name, source, cwd=str(rig.root)).output["stdout"] == "sibling"
    assert sorted(os.listdir(rig.folder)) == before


def test_a_shell_script_knows_its_path_and_obeys_its_shebang(rig):
    step = run_script(rig, "a b.sh", '#!/bin/sh -e\necho "$0 $#"; false; echo on')
    assert (step.text, step.error) == (f"{rig.folder}/a b.sh 0\n", "exited with code 1")


def test_a_script_without_a_folder_runs(rig):
    config = {"source": "print(6 * 7)", "filename": "a.py", "folder": None}
    assert rig.run("script", config, cwd=None).output["json"] == 42


def test_the_interpreter_is_the_chosen_one_then_the_shebang_then_the_engines(rig, bare_python):
    show = "import sys; print(sys.executable)"
    assert run_script(rig, "a.py", f"#!/no/python\n{show}", python=bare_python).text.strip() == bare_python
    assert run_script(rig, "a.py", f"#!{bare_python}\n{show}").text.strip() == bare_python
    assert run_script(rig, "a.py", show).text.strip() == sys.executable
    assert run_script(rig, "a", "#!/no/such\n").error == "cannot run /no/such: No such file or directory"


def test_a_traceback_shows_the_stored_line(rig):
    (rig.folder / "a.py").write_text("edited\nedited\n")
    step = run_script(rig, "a.py", "\nraise ValueError('bad')\n")
    assert step.error == "exited with code 1: ValueError: bad"
    assert f"File \"{rig.folder}/a.py\", line 2, in <module>\n    raise ValueError('bad')" in step.text
    assert "<string>" not in step.text
