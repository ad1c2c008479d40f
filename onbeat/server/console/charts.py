"""The geometry of the console's bar charts. Positions and sizes are percentages of the plot."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any, NamedTuple

from onbeat.core.clock import HOUR, from_iso
from onbeat.server.console.activity import SLOT_MS, Activity

SERIES = {"failed": "failed", "missed": "did not run", "ran": "ran", "planned": "planned"}  # from the bottom up
_THINNEST = 3.0  # one failure among thousands of runs stays visible


class Piece(NamedTuple):
    series: str
    y: float
    height: float


class Bar(NamedTuple):
    x: float
    at: int
    pieces: list[Piece]
    summary: str
    is_pile_up: bool


def timeline(activity: Activity) -> dict[str, Any]:
    width = 100 / len(activity.slots)
    top = _round_up(max(slot.total() for slot in activity.slots))
    pile_ups = {(pile_up.at - activity.start) // SLOT_MS for pile_up in activity.pile_ups}
    bars = []
    for index, slot in enumerate(activity.slots):
        y, pieces = 100.0, []
        for series in filter(slot.get, SERIES):
            height = min(y, max(_THINNEST, 100 * slot[series] / top))
            y -= height
            pieces.append(Piece(series, y, height))
        summary = ", ".join(f"{slot[piece.series]:,} {SERIES[piece.series]}" for piece in pieces) or "nothing due"
        bars.append(Bar(index * width, activity.start + index * SLOT_MS, pieces, summary, index in pile_ups))

    def x_of(at: int) -> float:
        return (at - activity.start) / SLOT_MS * width

    hour = round(activity.at / HOUR) * HOUR
    labels = [(x_of(hour + away * HOUR), hour + away * HOUR) for away in (-18, -12, -6, 6, 12, 18)]
    return {"bars": bars, "width": width, "top": top, "now": x_of(activity.at), "labels": labels}


def _round_up(count: int) -> int:
    """To an even number with two significant digits, so that its half is round too."""
    step = 2 * 10 ** max(0, len(str(count)) - 2)
    return int(count // step * step + step)


def durations(runs: Sequence[Any], places: int) -> dict[str, Any] | None:
    """`runs` are newest first; the bars are oldest first."""
    ended = [run for run in reversed(runs) if run["startedAt"] and run["finishedAt"]]
    if not ended:
        return None
    lengths = [max(0, from_iso(run["finishedAt"]) - from_iso(run["startedAt"])) for run in ended]
    width, longest = 100 / max(len(ended), places // 2), max(lengths)
    bars = [
        {"x": index * width, "height": max(_THINNEST, 100 * ms / (longest or 1)), "ms": ms, "run": run}
        for index, (run, ms) in enumerate(zip(ended, lengths, strict=True))
    ]
    return {"bars": bars, "width": width, "longest": longest, "median": median_low(lengths)}
