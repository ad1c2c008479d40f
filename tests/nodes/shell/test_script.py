import os
import shutil
import sys

import pytest

from onbeat.nodes.process_registry import kill_survivors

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


@pytest.mark.skipif(not shutil.which("perl"), reason="perl is not on PATH")
def test_a_file_that_an_edited_script_writes_beside_itself_is_in_the_real_folder(rig):
    source = '#!/usr/bin/env perl\nuse FindBin; open(my $out, ">", "$FindBin::RealBin/report.txt"); print $out "made";'
    (rig.folder / "job.pl").write_text(source + "\n# a comment")
    assert run_script(rig, "job.pl", source, cwd=str(rig.root)).output["exit_code"] == 0
    assert sorted(os.listdir(rig.folder)) == ["job.pl", "report.txt"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_the_pool_of_an_edited_script_runs_the_stored_text(rig, method):
    source = f"""
import multiprocessing
def where(_):
    return "stored é", __file__
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        print(*pool.apply(where, [1]))
"""
    (rig.folder / "job.py").write_text(source.replace("stored", "edited"))
    assert run_script(rig, "job.py", source).output["stdout"] == f"stored é {rig.folder}/job.py"


def test_a_hidden_copy_is_removed_after_a_crash(rig):
    source = '#!/bin/bash\necho "$BASH_SOURCE"; exec sleep 600'
    step = rig.start(rig.step("script", {"source": source, "filename": "job.sh", "folder": str(rig.folder)}))
    assert [rig.first_line(step)] == list(map(str, rig.folder.iterdir()))
    kill_survivors(rig.nodes.processes.folder)
    assert not list(rig.folder.iterdir())
    rig.wait(step)


def test_a_script_that_needs_a_copy_and_has_nowhere_to_put_it_says_so(rig):
    config = {"source": "#!/usr/bin/env perl\n", "filename": "job.pl", "folder": str(rig.root / "gone")}
    assert "job.pl no longer holds the stored script" in rig.run("script", config).error
