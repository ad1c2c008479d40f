import pytest

from onbeat.core.clock import from_iso, to_iso
from onbeat.core.due_times import parse_due, resolve_due
from onbeat.core.errors import Invalid
from onbeat.core.yaml import load_yaml


def test_a_due_time_has_one_spelling():
    typed = ["6:00", " 06:00:00 ", "23:59:30", "90 minutes", load_yaml("by: 16:30", "f.yaml")["by"]]
    assert [parse_due(text) for text in typed] == ["06:00", "06:00", "23:59:30", "1h30m", "16:30"]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "not a time of day") for typed in ("24:00", "6:60", "6:0", "6am", "06:00Z", "2030-01-01 06:00")),
        *((typed, "not a duration.*such as 06:00") for typed in ("", "600", 360, "0s", "soon")),
    ],
)
def test_anything_else_is_refused(typed, cause):
    with pytest.raises(Invalid, match=cause):
        parse_due(typed)


@pytest.mark.parametrize(
    ("due", "since", "zone", "expected"),
    [
        ("06:00", "2030-01-01T02:00Z", None, "2030-01-01T06:00:00Z"),
        ("06:00", "2030-01-01T06:00Z", None, "2030-01-02T06:00:00Z"),
        ("06:00", "2030-01-01T22:00Z", "Asia/Tokyo", "2030-01-02T21:00:00Z"),
        # Berlin's clocks go forward on 31 March, and back on 27 October.
        ("06:00", "2030-03-31T01:00+01:00", "Europe/Berlin", "2030-03-31T04:00:00Z"),
        ("5h", "2030-03-31T01:00+01:00", "Europe/Berlin", "2030-03-31T05:00:00Z"),
        ("02:30", "2030-03-31T01:00+01:00", "Europe/Berlin", "2030-03-31T01:30:00Z"),
        ("02:30", "2030-10-27T01:00+02:00", "Europe/Berlin", "2030-10-27T00:30:00Z"),
        ("02:30", "2030-10-27T02:45+02:00", "Europe/Berlin", "2030-10-28T01:30:00Z"),
        # Nuuk skips from 23:00 to midnight.
        ("23:30", "2030-03-31T00:10-01:00", "America/Nuuk", "2030-03-31T01:30:00Z"),
    ],
)
def test_a_due_time_is_the_first_after_its_start(due, since, zone, expected):
    assert to_iso(resolve_due(due, from_iso(since), zone)) == expected
