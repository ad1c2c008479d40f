"""A secret that was typed into a body is shown masked, and an edit that sends the mask back leaves it as it was."""

import re
from typing import Any, TypeVar

from msgspec.structs import replace

from onbeat.api.requests import RunRequest
from onbeat.core.errors import Invalid
from onbeat.core.values import from_json, to_json
from onbeat.engine.runs.body import Body
from onbeat.secrets.masking import MASK, Masker
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx

Request = TypeVar("Request", bound=RunRequest)
_TYPED_FIELDS = ("input", "config", "env", "tags")
_LONE_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)")  # a longer row of stars is a banner


def masked_body(tx: Tx, body: Body) -> Body:
    if not _holds_secret(tx, body):
        return body
    shown = {field: vault_of(tx).masker.mask_value(value) for field, value in _typed(body).items()}
    options, tags = replace(body.options, env=shown["env"]), tuple(shown["tags"])
    return replace(body, input=to_json(shown["input"]), config=shown["config"], tags=tags, options=options)


def without_masks(tx: Tx, request: Request, before: Body | None) -> Request:
    """With the true values of `before` wherever the request repeats what was shown."""
    if before is None or not _holds_secret(tx, before):
        if vault_of(tx).masks_anything:
            _refuse_new_masks(dict(request), _typed(before) if before else {})
        return request
    restored: Any = dict(request)
    for field, old in _typed(before).items():
        if field in restored:
            restored[field] = _restored(vault_of(tx).masker, restored[field], old, field)
    return restored  # type: ignore[no-any-return]


def _refuse_new_masks(request: dict[str, Any], old: dict[str, Any]) -> None:
    for field in _TYPED_FIELDS:
        if _LONE_MASK.search(to_json(request.get(field))) and not _LONE_MASK.search(to_json(old.get(field))):
            raise Invalid(
                f"`{field}` has {MASK}, which is how a secret is shown; write what it stands for", field=field
            )


def _typed(body: Body) -> dict[str, Any]:
    return dict(
        zip(_TYPED_FIELDS, (from_json(body.input), body.config, body.options.env, list(body.tags)), strict=True)
    )


def _holds_secret(tx: Tx, body: Body) -> bool:
    vault = vault_of(tx)
    others = body.config, body.options.env, body.tags
    return vault.masks_anything and vault.masker.occurs_in_json(body.input + to_json(others))


def _restored(masker: Masker, sent: Any, old: Any, field: str) -> Any:
    if MASK not in (document := to_json(sent)):
        return sent
    if document == to_json(masker.mask_value(old)):
        return old
    if isinstance(sent, dict) and isinstance(old, dict):
        keys = {masker.mask(key): key for key in old}
        restored = {keys.get(key, key): value for key, value in sent.items()}
        return {key: _restored(masker, value, old.get(key), field) for key, value in restored.items()}
    if isinstance(sent, list) and isinstance(old, list):
        # A member may have moved. Of several that look alike, only their places tell which is which.
        alike: dict[str, list[Any]] = {}
        for member in old:
            alike.setdefault(to_json(masker.mask_value(member)), []).append(member)
        places = old if len(old) == len(sent) else [None] * len(sent)
        return [
            found[0] if len(found := alike.get(to_json(member), [])) == 1 else _restored(masker, member, place, field)
            for member, place in zip(sent, places, strict=True)
        ]
    raise Invalid(f"`{field}` has {MASK} in a value that was changed; write what it stands for", field=field)
