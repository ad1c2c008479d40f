import pytest

from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.names import did_you_mean

KNOWN = ["continue_on_error", "input_schema", "headers", "timeout", "ref", "nightly-backup", "timezone"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, None) for typed in ("container", "handlers", "$schema", "time_limit", "")),
        ("continue-on-eror", "continue_on_error"),
        ("timeuot", "timeout"),
        ("rfe", "ref"),
        ("HEADER", "headers"),
        ("nightly", "nightly-backup"),
    ],
)
def test_only_a_close_name_is_suggested(typed, meant):
    assert did_you_mean(typed, KNOWN) == (f" Did you mean {meant!r}?" if meant else "")


@pytest.mark.parametrize(
    ("exact", "said"),
    [
        *(("250ms", "250ms"), ("1s", "1s"), ("1s449ms", "1.4s"), ("9s999ms", "10s"), ("11s999ms", "12s")),
        *(("59s600ms", "1m"), ("2m5s400ms", "2m5s"), ("1h59m40s", "2h"), ("3d20m", "3d"), ("3d4h31m", "3d5h")),
    ],
)
def test_a_duration_is_rounded_as_people_say_it(exact, said):
    assert format_duration(parse_duration(exact), parts=2) == said
    assert format_duration(parse_duration(exact)) == exact
