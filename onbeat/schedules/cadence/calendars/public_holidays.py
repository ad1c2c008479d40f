"""The calendars of countries and markets, from the holidays package."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.core.wording import first_few
from onbeat.schedules.cadence.day_times import date_of, days_of

if TYPE_CHECKING:
    from holidays import HolidayBase


class PublicYear(NamedTuple):
    holidays: dict[int, str]
    weekends: frozenset[int]  # the other days that are not working days


def holiday_code(typed: str) -> str | None:
    """The code in its usual spelling, or None if it names no market or country."""
    region, _, part = typed.partition("-")
    if (code := _regions().get(region.upper())) is None or not part:
        return None if typed.endswith("-") else code
    return next((f"{code}-{known}" for known in _holidays(code).subdivisions if known.upper() == part.upper()), None)


def hint_for_code(typed: str, others: Iterable[str] = ()) -> str:
    """A sentence to append to an error, or nothing."""
    if hint := did_you_mean(typed, others):
        return hint
    region = _regions().get(typed.partition("-")[0].upper())
    if region and (parts := _holidays(region).subdivisions):
        return f" {region} has {first_few([f'{region}-{part}' for part in parts], 60)}."
    return did_you_mean(typed, (code for code in _regions().values() if len(code) > 3))


@lru_cache(maxsize=1024)
def public_year(code: str, year: int) -> PublicYear:
    # A weekend day may be worked in exchange for a holiday of the year before or after.
    known = _holidays(code, range(year - 1, year + 2))
    closed = {day: known.get(date_of(day)) for day in days_of(year) if not known.is_working_day(date_of(day))}
    return PublicYear(
        {day: name for day, name in closed.items() if name},
        frozenset(day for day, name in closed.items() if not name),
    )


@cache
def _regions() -> dict[str, str]:
    """Three-letter codes of countries are left out, since they would take many a name from stored calendars."""
    from holidays.registry import COUNTRIES, FINANCIAL

    codes = [code for _, code, *_ in COUNTRIES.values()] + [code for _, *codes in FINANCIAL.values() for code in codes]
    return {code.upper(): code for code in codes} | {"UK": "GB"}


def _holidays(code: str, years: range | None = None) -> "HolidayBase":
    from holidays import country_holidays

    region, _, part = code.partition("-")
    try:
        # Without a language, the names would follow this machine's locale.
        return country_holidays(region, subdiv=part or None, years=years, language="en_US")
    except NotImplementedError:
        raise Invalid(f"the holidays package that is installed here has no calendar {code}") from None
