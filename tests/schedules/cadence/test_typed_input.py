"""Durations, times, zones and files, as people type and save them."""

import os
import subprocess
import sys

import pytest

from onbeat.core.clock import to_iso
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.limits import MAX_BYTES
from onbeat.core.text import decode_text, read_text
from onbeat.core.times import parse_time
from onbeat.core.zones import load_zone


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        ("90s", "1m30s"),
        ("1H30M", "1h30m"),
        ("5M30S", "5m30s"),
        ("2 Hours", "2h"),
        ("Every 5m", "5m"),
        ("1.5h", "1h30m"),
        ("1 week, 2 days and 100MS", "9d100ms"),
    ],
)
def test_durations(typed, spelled):
    assert format_duration(parse_duration(typed)) == spelled


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("5", "add a unit"),
        ("5M", "minutes or months"),
        ("1M2d", "months"),
        ("1 month", "cron"),
        ("0s", "zero"),
        ("-1s", "unit"),
    ],
)
def test_refused_durations(typed, hint):
    with pytest.raises(Invalid, match=hint):
        parse_duration(typed)


@pytest.mark.parametrize(
    ("typed", "zone", "utc"),
    [
        ("2027-03-01", None, "2027-03-01T00:00:00Z"),
        (" 2027/3/1  9:30 ", "Asia/Tokyo", "2027-03-01T00:30:00Z"),
        ("2027-03-01t09:30:15.25z", "Asia/Tokyo", "2027-03-01T09:30:15.250Z"),
        ("2027-03-01 09:30:00 -0230", None, "2027-03-01T12:00:00Z"),
        ("2027-03-01 09:30 UTC", "Asia/Tokyo", "2027-03-01T09:30:00Z"),
        ("2027-03-14 02:30", "America/New_York", "2027-03-14T07:30:00Z"),
        ("2027-11-07 01:30", "America/New_York", "2027-11-07T05:30:00Z"),
    ],
)
def test_times(typed, zone, utc):
    assert to_iso(parse_time(typed, zone)) == utc


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "P1D",
        "5m",
        "09:30",
        "2027",
        "01/02/2027",
        "2027-02-30",
        "2027-03-01 25:00",
        "1969-12-31",
        "9999-01-01",
    ],
)
def test_refused_times(typed):
    with pytest.raises(Invalid, match=r"is not a time: .*year"):
        parse_time(typed)


def test_zones_in_any_case():
    assert load_zone(" america/NEW_york") is load_zone("America/New_York")
    assert load_zone("utc").key == "UTC"


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Europe/Stokholm", "Europe/Stockholm"),
        ("new york", "America/New_York"),
        ("GMT+2", "Use an IANA name"),
    ],
)
def test_unknown_zones_get_a_hint(typed, hint):
    with pytest.raises(Invalid, match=hint):
        load_zone(typed)


@pytest.mark.parametrize(("setting", "said"), [("UTC", "UTC"), ("XYZ-3:17", "name it with --tz")])
def test_the_machine_zone_is_named_or_asked_for(setting, said):
    code = "from onbeat.core.zones import machine_zone; print(machine_zone())"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TZ": setting}, capture_output=True)
    assert said.encode() in (done.stderr.splitlines()[-1] if done.returncode else done.stdout)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_bom_and_line_ends_change_nothing(encoding):
    assert decode_text("\ufeffé\r\nb\r\n".encode(encoding), "f") == "é\nb\n"
    assert decode_text("\ufeffé\rb\r".encode(encoding), "f") == "é\nb\n"


def test_other_encodings_are_refused_at_their_line():
    with pytest.raises(InvalidFile, match=r"f:2: .*save the file as UTF-8"):
        decode_text("a\né\n".encode("latin-1"), "f")


def test_reading_files(tmp_path):
    (tmp_path / "full").write_bytes(b"x" * MAX_BYTES)
    (tmp_path / "over").write_bytes(b"x" * (MAX_BYTES + 1))
    assert len(read_text(tmp_path / "full")) == MAX_BYTES
    for name, cause in ("over", "1 MiB"), ("missing", "no such file"), ("", "folder"):
        with pytest.raises(InvalidFile, match=cause):
            read_text(tmp_path / name)
