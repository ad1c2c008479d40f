"""What opens the store of artifacts is not handed to steps."""

import pytest

from tests.support.s3 import free_port, s3_environment


@pytest.mark.parametrize(("store", "inherited"), [("", "made-up-too"), ("s3://files", "none")])
def test_steps_inherit_aws_credentials_unless_those_open_the_store(make_rig, monkeypatch, store, inherited):
    for name, value in (s3_environment(free_port()) | {"ONBEAT_ARTIFACTS": store}).items():
        monkeypatch.setenv(name, value)
    rig = make_rig()
    run = rig.run("""
        steps:
          - run: echo "${AWS_SECRET_ACCESS_KEY-none}"
          - code: import os; print(os.environ.get("AWS_SECRET_ACCESS_KEY", "none"))
          - {run: 'echo "$AWS_SECRET_ACCESS_KEY"', env: {AWS_SECRET_ACCESS_KEY: own}}
    """)
    assert rig.log(run["id"]).split() == [inherited, inherited, "own"]
