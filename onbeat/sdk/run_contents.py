"""The part of `Client.runs` that reads what steps leave: logs, artifacts and the items of a for_each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onbeat.core.errors import Unavailable
from onbeat.sdk.downloads import write_download
from onbeat.sdk.resource import PAGE, Resource
from onbeat.sdk.transport import segment

if TYPE_CHECKING:
    from onbeat.api import records


class RunContents(Resource):
    def logs(
        self, run: str, *, step: str | None = None, item: int | None = None, tail: int | None = None
    ) -> list[records.LogChunk]:
        return list(self.read_logs(run, step=step, item=item, tail=tail))

    def read_logs(
        self, run: str, *, step: str | None = None, item: int | None = None, tail: int | None = None
    ) -> Iterator[records.LogChunk]:
        """The same, without holding all of it."""
        return self._each(f"/runs/{segment(run)}/logs", PAGE, {"step": step, "item": item, "tail": tail})

    def follow(
        self,
        run: str,
        *,
        step: str | None = None,
        item: int | None = None,
        tail: int | None = None,
        cursor: str | None = None,
    ) -> Iterator[tuple[str, records.LogChunk | records.StepChange | records.Run]]:
        """`("log", chunk)` and `("step", change)` as they happen, and at last `("end", run)`."""
        events = self._transport.events(f"/runs/{segment(run)}/logs", step=step, item=item, tail=tail, cursor=cursor)
        for name, data in events:
            yield "log" if name == "message" else name, data
            if name == "end":
                return
        raise Unavailable("the server went away before the run ended")

    def search_logs(
        self,
        grep: str,
        *,
        since: str | None = None,
        tags: Sequence[str] = (),
        status: records.RunStatus | None = None,
        workflow: str | None = None,
        waiting: bool = False,
        run: str | None = None,
        step: str | None = None,
        item: int | None = None,
        limit: int | None = None,
        on_gap: Callable[[records.LogGap], object] | None = None,
    ) -> Iterator[records.LogLine]:
        """The first `limit` lines, or 1,000, that match a regular expression. The newest run comes first.

        At the end, `on_gap` is called for each searched log that was truncated.
        """
        runs = {"tag": tags, "status": status, "workflow": workflow, "waiting": waiting, "run": run}
        for name, line in self._transport.events(
            "/logs", grep=grep, since=since, step=step, item=item, limit=limit, **runs
        ):
            if name == "end":
                if on_gap:
                    for gap in line["gaps"]:
                        on_gap(gap)
                return
            yield line
        raise Unavailable("the server went away before the search ended")

    def items(
        self,
        run: str,
        step: str,
        *,
        status: records.StepStatus | None = None,
        start: int = 0,
        limit: int | None = None,
        value_limit: int | None = None,
    ) -> list[records.Item]:
        """Of a for_each, from the position `start`."""
        path = f"/runs/{segment(run)}/steps/{segment(step)}/items"
        return self._all(path, limit, status=status, cursor=start - 1 if start else None, valueLimit=value_limit)

    def artifacts(self, run: str, *, step: str | None = None, item: int | None = None) -> list[records.Artifact]:
        return self._all(f"/runs/{segment(run)}/artifacts", None, step=step, item=item)

    def read_artifact(
        self, run: str, name: str, *, step: str | None = None, item: int | None = None
    ) -> Iterator[bytes]:
        return self._transport.content(f"/runs/{segment(run)}/artifacts/{segment(name)}", step=step, item=item)

    def download(
        self, run: str, name: str, to: str | Path = ".", *, step: str | None = None, item: int | None = None
    ) -> Path:
        """Fetch an artifact to a file, or into a folder."""
        found = self._all(f"/runs/{segment(run)}/artifacts", 1, name=name, step=step, item=item)
        mode = 0o777 if found and found[0]["executable"] else 0o666
        return write_download(self.read_artifact(run, name, step=step, item=item), name, to, mode)
