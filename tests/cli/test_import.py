import pytest

from onbeat.cli import local_cron


@pytest.mark.parametrize(
    ("programs", "flags", "is_debian"),
    [("cron", "", True), ("crond", "", False), ("", "", False), ("cron", "--dialect cronie", False)],
)
def test_an_import_follows_this_machines_cron(cli, monkeypatch, name, programs, flags, is_debian):
    monkeypatch.setattr(local_cron, "ROOT", cli.folder)
    cli.write("etc/debian_version", "12")
    cli.write("etc/environment", '# A=no\nPATH="/usr/local/bin:/usr/bin"\nexport PROXY=one\nLEVEL=low\nLANG=C\n')
    cli.write("etc/default/locale", "LANG='nb_NO.UTF-8'\n")
    cli.write(f"usr/sbin/{programs or 'other'}", "")
    cli.write("tab", f"CRON_TZ=Asia/Tokyo\nLEVEL=high\n@daily {name}\n")

    told = cli(f"schedule import tab --tz UTC {flags}").stderr
    stored = cli.json(f"schedule get {name}")
    cli(f"schedule delete {name}")

    seen = [stored["timezone"], *map(stored["env"].get, ("PATH", "PROXY", "LANG", "LEVEL"))]
    if is_debian:
        assert seen == ["UTC", "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin", "one", "nb_NO.UTF-8", "high"]
    else:
        assert seen == ["Asia/Tokyo", "/usr/bin:/bin:/usr/sbin:/sbin", None, None, "high"]
    assert "ignores CRON_TZ" in told
    assert ("PROXY" in told) == is_debian
