"""What a container does to a server, in namespaces of the test's own."""

import os
import shlex
import signal
import stat
import subprocess

import psutil

from tests.operations.support import Held, output_of
from tests.support.backends import missing
from tests.support.processes import eventually

AS_ROOT = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def require(what, launcher):
    try:
        subprocess.run([*launcher, "true"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        missing(f"{what} cannot be had here: {getattr(error, 'stderr', error)}")
    return launcher


def test_as_process_1_it_reaps_orphans_reloads_and_stops(site):
    site.launcher = require("a PID namespace", [*AS_ROOT, "--pid", "--kill-child", "--mount-proc"])
    server, client = site.serve(), site.client()
    (first,) = psutil.Process(server.popen.pid).children()

    def leave_orphans():
        assert output_of(client, "for n in 1 2 3; do (sleep 0.01 &); done; sleep 0.05; echo $PPID") != "1"
        eventually(lambda: all(child.name() != "sleep" for child in first.children()), 10)

    try:
        leave_orphans()
        held = Held(client, site.folder)
        first.send_signal(signal.SIGHUP)
        eventually(lambda: "has taken over" in server.log())
        leave_orphans()
        held.finish()
        first.terminate()
        assert server.popen.wait(30) == 0
    finally:
        server.kill()


def test_only_the_home_needs_to_be_writable(site, tmp_path_factory):
    site.home = tmp_path_factory.mktemp("short") / "home"  # it must have room for a socket's address
    site.env["ONBEAT_HOME"] = str(site.home)
    site.home.mkdir()
    home = shlex.quote(str(site.home))
    read_only = f"""
        mount --bind {home} {home}
        for point in / /tmp /var/tmp /dev/shm "$PWD"; do
            mount --rbind "$point" "$point"; mount -o remount,bind,ro "$point"
        done
        mount -o remount,bind,rw {home}; cd "$PWD"; unset TMPDIR; exec "$@"
    """
    site.launcher = require("a mount namespace", [*AS_ROOT, "--mount", "sh", "-ec", read_only, "sh"])
    (site.folder / "app.py").write_text("from onbeat import App\napp = App()\n@app.signal\ndef seven(): return 7\n")
    (site.folder / "flow.yaml").write_text(
        "steps:\n"
        "  - {id: a, uses: shell, with: {run: 'test ! -w /tmp -a ! -w .; cat; mktemp', stdin: text}}\n"
        "  - {id: b, needs: a, code: return 6}\n"
    )
    done = site.cli("run", "flow.yaml")
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["6"]), done.stderr
    site.serve("app.py")
    client = site.client()
    assert client.runs.wait(client.runs.start(kind="signal", target="seven")["id"], 30)["output"] == 7


def test_a_home_that_another_user_owns_is_used_through_its_group(site):
    # Without its capabilities, root is a user like any other.
    site.launcher = require("another user", ["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    site.home.mkdir()
    try:
        os.chown(site.home, 54321, os.getegid())
    except OSError:
        missing("only root can give a folder to another user")
    site.home.chmod(0o2775)
    site.serve()
    assert output_of(site.client(), "echo works") == "works"
    assert stat.S_IMODE(site.home.stat().st_mode) == 0o2775
    assert [path.name for path in site.home.iterdir() if path.stat().st_mode & 0o077] == []
    site.home.chmod(0o777)
    assert "shared folder" in site.cli("serve", "--port", "0").stderr
