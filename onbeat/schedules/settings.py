"""From a request to a schedule's settings, and back."""

from typing import Any

from onbeat.api.requests import ScheduleRequest
from onbeat.api.settings import POLICIES
from onbeat.core.errors import Invalid, about
from onbeat.core.names import check_label
from onbeat.engine.runs.body import Body
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.model import Settings

_STORED_AS = {setting.field: setting.attribute for setting in POLICIES}


def policy_fields(settings: Settings) -> dict[str, Any]:
    return {field: getattr(settings, attribute) for field, attribute in _STORED_AS.items()}


def read_settings(request: ScheduleRequest, body: Body, cadence: Cadence) -> Settings:
    return Settings(
        body, cadence, **{setting.attribute: setting.read(request.get(setting.field)) for setting in POLICIES}
    )


@about("name")
def read_name(name: str | None) -> str | None:
    if name is None:
        return None
    if name.strip().startswith("sch-"):
        raise Invalid(f"{name[:60]!r} looks like a schedule id; choose a name that does not start with sch-")
    return check_label(name.strip(), "schedule name")
