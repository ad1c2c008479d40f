"""The files that `apply --with-files` sends. Each folder is stored once, as an archive under the hash of its bytes."""

import io
import os
from base64 import b64decode
from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import blake2b
from typing import NamedTuple, TypedDict

from sqlalchemy import select

from onbeat.api.requests import SentFile
from onbeat.core.clock import DAY
from onbeat.core.errors import Invalid, OnbeatError, TooLarge
from onbeat.core.limits import MAX_SENT_BYTES, MAX_SENT_FILES
from onbeat.core.values import from_json
from onbeat.storage.database import Database
from onbeat.storage.tables import applied, archives, graphs
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import load_graphs

SENT = "sent"
_PART_BYTES = 512 << 10  # as much as one turn stores
_MODE_SHIFT = 16
_c = archives.c
_WITH_FILES = select(graphs.c.id).where(graphs.c.document.contains('"files":{"archive":'))


class SentSignal(TypedDict):
    """Stored with a signal's declaration, under `SENT`."""

    archive: str
    path: str  # of its file, inside the archive


class Archive(NamedTuple):
    id: str
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> "Archive":
        return cls(blake2b(content, digest_size=16).hexdigest(), content)

    def turns(self) -> Iterator[partial[None]]:
        for position, start in enumerate(range(0, len(self.content), _PART_BYTES)):
            yield partial(_store_part, self.id, position, self.content[start : start + _PART_BYTES])


def check_inner_path(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise Invalid(f"{path[:200]!r} is not a path inside the folder; write it as lib/helper.sh")
    return path


def pack(files: Sequence[SentFile]) -> Archive:
    """It holds no times or owners, so the same files give the same archive from any checkout."""
    from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

    by_path = {check_inner_path(file["path"]): file for file in files}
    if len(by_path) > MAX_SENT_FILES:
        raise TooLarge(f"there are {len(by_path):,} files; the limit is {MAX_SENT_FILES:,}")
    packed, size = io.BytesIO(), 0
    with ZipFile(packed, "w") as archive:
        for path, file in sorted(by_path.items()):
            member, content = ZipInfo(path), _content(file)
            member.external_attr = (0o100755 if file["executable"] else 0o100644) << _MODE_SHIFT
            if (size := size + len(content)) > MAX_SENT_BYTES:
                raise TooLarge("the files are larger than the limit of 16 MiB")
            archive.writestr(member, content, ZIP_DEFLATED)
    return Archive.of(packed.getvalue())


def unpack(archive: Archive, folder: str) -> list[str]:
    """Returns the paths that it wrote."""
    from zipfile import ZipFile

    paths = []
    with ZipFile(io.BytesIO(archive.content)) as opened:
        for member in opened.infolist():
            paths.append(opened.extract(member, folder))
            os.chmod(paths[-1], member.external_attr >> _MODE_SHIFT & 0o755)
    return paths


def _content(file: SentFile) -> bytes:
    try:
        return b64decode(file["base64"], validate=True)
    except ValueError:
        raise Invalid(f"the content of {file['path'][:200]} is not base64") from None


def _store_part(archive_id: str, position: int, content: bytes, tx: Tx) -> None:
    if not tx.write(archives.update().where(_c.id == archive_id, _c.position == position).values(stored_at=tx.now)):
        tx.write(archives.insert(), id=archive_id, position=position, stored_at=tx.now, content=content)


def load_archive(tx: Tx, archive_id: str) -> Archive:
    parts = tx.scalars(select(_c.content).where(_c.id == archive_id).order_by(_c.position))
    if (archive := tx.wait_for(lambda: Archive.of(b"".join(parts)))).id != archive_id:
        raise OnbeatError(f"the stored files {archive_id} are missing or damaged")
    return archive


def archives_of_signals(tx: Tx) -> set[str]:
    declarations = map(from_json, tx.scalars(select(applied.c.content).where(applied.c.subject == "signal")))
    return {each[SENT]["archive"] for each in declarations if SENT in each}


async def prune_archives(database: Database) -> None:
    """One lasts as long as a graph or a signal that names it. An apply stores it shortly before that."""
    is_old = _c.stored_at < database.clock.now() - DAY

    def unused(tx: Tx) -> set[str]:
        old = set(tx.scalars(select(_c.id).where(is_old).distinct()))
        users = load_graphs(tx, tx.scalars(_WITH_FILES) if old else ())
        return old - archives_of_signals(tx) - {graph.files.archive for graph in users.values() if graph.files}

    def delete(archive_id: str, tx: Tx) -> None:
        tx.write(archives.delete().where(_c.id == archive_id, is_old))

    for archive_id in await database.read(unused):
        await database.write(partial(delete, archive_id))
