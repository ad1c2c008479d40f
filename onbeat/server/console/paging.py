"""Moving between the pages of a list. Cursors only lead onward, so the address keeps a trail of the earlier ones."""

from collections.abc import Mapping

_FIRST = "top"
_LONGEST_TRAIL = 2_000  # characters; proxies limit an address


def next_page(query: Mapping[str, str], following: object) -> dict[str, object]:
    trail = f"{query.get('trail', '')}_{query['cursor']}" if query.get("cursor") else _FIRST
    if len(trail) > _LONGEST_TRAIL:
        trail = trail[-_LONGEST_TRAIL:].partition("_")[2]
    return {"cursor": following, "trail": trail.lstrip("_")}


def previous_page(query: Mapping[str, str]) -> dict[str, str | None] | None:
    trail, _, last = query.get("trail", "").rpartition("_")
    return {"cursor": None if last == _FIRST else last, "trail": trail or None} if last else None


FILTERS = {function.__name__: function for function in (next_page, previous_page)}
