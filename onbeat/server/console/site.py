"""The console's addresses."""

from starlette.routing import Router

router = Router()
