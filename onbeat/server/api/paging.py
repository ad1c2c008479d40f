"""Lists in pages. A cursor names the last item seen, so additions and deletions never shift a later page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator
from starlette.responses import Response

from onbeat.core.clock import from_iso
from onbeat.core.limits import BRIEF, MAX_STEPS
from onbeat.server.api.arguments import Query
from onbeat.server.api.base import reply

_LARGEST_PAGE = 1_000
_NEXT = "`next` of the page before"

Limit = Annotated[
    int, Query(ge=1, description="a page holds 1,000 at most"), AfterValidator(lambda asked: min(asked, _LARGEST_PAGE))
]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description=_NEXT)]
RunCursor = Annotated[str | None, Query(pattern=r"^run-[0-9a-hjkmnp-tv-z]{26}$", description=_NEXT)]
NameCursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9a-f]{1,1024}$", description=_NEXT)]
Item = Annotated[int | None, Query(ge=0, lt=MAX_STEPS, description="a position in a for_each")]
ValueLimit = Annotated[
    int | None, Query(alias="valueLimit", ge=BRIEF, description="a longer value, in characters, gives way to a note")
]
Label = Annotated[str | None, Query(max_length=320, pattern=r"^[^\x00]*$")]


def page(items: Sequence[Any], limit: int, cursor_of: Callable[[Any], Any]) -> Response:
    return reply(page_record(items, limit, cursor_of))


def page_record(items: Sequence[Any], limit: int, cursor_of: Callable[[Any], Any]) -> dict[str, Any]:
    """`items` is longer than `limit` if there is another page."""
    return {"items": items[:limit], "next": str(cursor_of(items[limit - 1])) if len(items) > limit else None}


def page_by_name(items: Iterable[Mapping[str, Any]], time_field: str, limit: int, cursor: str | None) -> Response:
    """Newest first, for named things that are few enough to be read whole."""

    def place(item: Mapping[str, Any]) -> tuple[int, str]:
        return -from_iso(item[time_field]), item["name"].encode().hex()

    if cursor:
        at, _, name = cursor.partition("-")
        items = (item for item in items if place(item) > (-int(at), name))
    return page(sorted(items, key=place), limit, lambda item: f"{-place(item)[0]}-{place(item)[1]}")
