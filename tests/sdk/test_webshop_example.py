import subprocess
import sys
from pathlib import Path


def test_the_webshop_passes_its_own_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    done = subprocess.run(
        [*command, "--disable-plugin-autoload"],
        cwd=Path(__file__).parents[2] / "examples/webshop",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
