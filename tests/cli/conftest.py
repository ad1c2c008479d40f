import json
import shlex
import uuid

import pytest
from click.testing import CliRunner

from onbeat.cli import main
from tests.support.processes import Site


class Cli:
    """The real entry point, in this process, typed in `folder`."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, line, *more, code=0, stdin=None, **env):
        result = CliRunner().invoke(main, [*shlex.split(line), *more], input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, line, *more, **settings):
        return json.loads(self(line, *more, "-o", "json", **settings).stdout)

    def id(self, line, *more):
        (only,) = self(line, *more).stdout.splitlines()
        return only

    def refused(self, line, *more, code=1, **settings):
        """The message, which must be short and alone."""
        result = self(line, *more, code=code, **settings)
        assert result.stdout == ""
        assert 1 <= len(result.stderr.splitlines()) <= 2, result.stderr
        assert "unexpected " not in result.stderr or code == 2
        return result.stderr

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """One site with a server, which tests share."""
    site = Site(tmp_path_factory.mktemp("served"))
    site.serve()
    yield site
    site.close()


@pytest.fixture
def cli(served, tmp_path, monkeypatch):
    monkeypatch.setenv("ONBEAT_HOME", str(served.home))
    monkeypatch.chdir(tmp_path)
    made = Cli(tmp_path)
    made.write("job.sh", "echo hello\n")
    return made


@pytest.fixture
def alone(cli, site, monkeypatch):
    """In a home of its own, with no server."""
    monkeypatch.setenv("ONBEAT_HOME", str(site.home))
    return cli


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:10]}"
