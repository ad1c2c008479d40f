"""Where artifacts are kept: a folder, or a bucket. Calls block, and every failure is an `OSError`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from onbeat.core.errors import Invalid
from onbeat.core.extras import require_extra
from onbeat.core.folders import sync_folder

RETRY_SECONDS = 30.0


class FileStore(Protocol):
    def put(self, key: str, data: bytes) -> None:
        """It is durable once this returns."""

    def get(self, key: str) -> bytes: ...

    def folders_in(self, folder: str) -> list[str]: ...

    def remove(self, folder: str) -> None: ...


def check_store_address(address: str) -> None:
    if address.startswith("s3://") and address[5:6].isalnum() and not set(address) & set("@?#"):
        require_extra("s3", "obstore")
    elif not os.path.isabs(address):
        raise Invalid("ONBEAT_ARTIFACTS must be the absolute path of a shared folder, or s3://BUCKET/PREFIX")


def open_file_store(address: str) -> FileStore:
    return Bucket(address) if address.startswith("s3://") else Folder(Path(address))


class Folder:
    """Its root is never made, since a share that is not mounted must not be mistaken for an empty one."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, key: str, data: bytes) -> None:
        folders = [self._root / parent for parent in reversed(Path(key).parents)]
        for folder in folders[1:]:
            folder.mkdir(exist_ok=True)
        with open(self._root / key, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        for folder in folders:
            sync_folder(folder)

    def get(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def folders_in(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._root / folder)
        except FileNotFoundError:
            return []

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)


class Bucket:
    """The endpoint, the region and the credentials come from the usual AWS_ variables."""

    def __init__(self, address: str) -> None:
        from obstore.store import S3Store

        with _as_os_error():
            self._store = S3Store.from_url(
                address,
                client_options={"allow_http": True, "timeout": timedelta(minutes=2)},  # if the endpoint says http://
                retry_config={
                    "retry_timeout": timedelta(seconds=RETRY_SECONDS),
                    "max_retries": 1000,  # the usual 10 are spent within two seconds
                    "backoff": {"max_backoff": timedelta(milliseconds=500)},
                },
            )

    def put(self, key: str, data: bytes) -> None:
        with _as_os_error():
            # What a multipart upload leaves behind when it is killed appears in no listing, so nothing could prune it.
            self._store.put(key, data, use_multipart=False)

    def get(self, key: str) -> bytes:
        with _as_os_error():
            return bytes(self._store.get(key).bytes())

    def folders_in(self, folder: str) -> list[str]:
        with _as_os_error():
            return [path.rpartition("/")[2] for path in self._store.list_with_delimiter(folder)["common_prefixes"]]

    def remove(self, folder: str) -> None:
        with _as_os_error():
            for page in self._store.list(folder, chunk_size=1000):
                self._store.delete([found["path"] for found in page])


@contextmanager
def _as_os_error() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, ValueError, FileNotFoundError) as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(" ".join(str(error).partition("\n\nDebug source")[0].split())[:500]) from None
