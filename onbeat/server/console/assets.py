"""The console's scripts and style sheets. Their address follows from their content, so browsers may keep them."""

from pathlib import Path
from typing import Any

from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from onbeat.core.digests import digest

_FOLDER = Path(__file__).with_name("static")
EDITION = digest([file.read_bytes().hex() for file in sorted(_FOLDER.rglob("*.*"))], size=6)


class Assets(StaticFiles):
    def __init__(self, headers: dict[str, str]) -> None:
        super().__init__(directory=_FOLDER)
        self._headers = {**headers, "Cache-Control": "max-age=31536000, immutable"}

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(self._headers)
        return response
