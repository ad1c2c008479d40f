"""Secrets, encrypted with a key that the database never sees."""

import hashlib
import os
import secrets as random
from base64 import urlsafe_b64encode
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from onbeat.api.records import AuditAction
from onbeat.core.allowance import check_allowance
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid, NotFound, OnbeatError, TooLarge
from onbeat.core.folders import sync_folder
from onbeat.core.limits import MAX_ENV_VALUE
from onbeat.core.names import check_name
from onbeat.core.values import from_json, to_json
from onbeat.secrets.masking import Masker
from onbeat.storage.memory import cached
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.tables import secrets
from onbeat.storage.transaction import Tx

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_FILE = "secret.key"
_FINGERPRINT = "secret_key_fingerprint"
# A stored value that holds a secret is this mark, the sealed JSON, a line break, and the masked JSON.
_SEALED = "!"
_ALL = secrets.select().order_by(secrets.c.name)
_DELETED = ""  # in place of its value
EXISTING = select(secrets.c.name, secrets.c.updated_at).where(secrets.c.sealed != _DELETED)
_DELETED_NAMES = select(secrets.c.name).where(secrets.c.sealed == _DELETED).order_by(secrets.c.updated_at.desc())
# Earlier values live on in files and runs, so they stay masked. But each costs time in every log and output.
_MOST_DELETED = _MOST_EARLIER = 100
_LEAST_EARLIER, _MOST_EARLIER_BYTES = 3, 32 << 10


def shown(stored: str | None) -> Any:
    """A stored value as people may see it."""
    return None if stored is None else from_json(shown_json(stored))


def shown_json(stored: str) -> str:
    return stored.partition("\n")[2] if stored[0] == _SEALED else stored


def holds_secret(stored: str) -> bool:
    return stored[0] == _SEALED


class Vault:
    """The secrets at one moment. Without the right key it is empty, and `problem` says why."""

    def __init__(self, key: bytes | None = None, rows: Sequence[Any] = (), problem: str | None = None) -> None:
        self._key = key  # and not its cipher, which could not be sent to another process
        self.problem = problem
        self.revision = digest(rows, size=8)  # equal in two processes that know the same secrets
        self.values = {name: self._unseal(sealed) for name, sealed, _, _ in rows if sealed != _DELETED}
        self.earlier = {name: list(map(self._unseal, (previous or "").split())) for name, _, previous, _ in rows}
        self.masker = Masker([*self.values.values(), *chain(*self.earlier.values())])
        self.masks_anything = bool(rows)

    def protect(self, document: str) -> str:
        """JSON in the form that is stored."""
        if (sealed := self.seal(document)) is document:
            return document
        return sealed + to_json(self.masker.mask_value(from_json(document)))

    def seal(self, document: str) -> str:
        """For JSON that is stored and never shown, which saves masking it."""
        if self._key is None or not self.masker.occurs_in_json(document):
            return document
        return f"{_SEALED}{_cipher(self._key).encrypt(document.encode()).decode()}\n"

    def protect_again(self, stored: str) -> str:
        """JSON that another process may have protected already, by the secrets that it knew."""
        if stored[0] != _SEALED:
            return self.protect(stored)
        sealed, _, masked = stored.partition("\n")
        return f"{sealed}\n{to_json(self.masker.mask_value(from_json(masked)))}"

    def still_masks(self, stored: str) -> bool:
        """Whether it knows every secret that was masked when this was stored."""
        return bool(self.masker.mask_value(self.reveal(stored)) == self.masker.mask_value(shown(stored)))

    def reveal(self, stored: str | None) -> Any:
        return None if stored is None else from_json(self.unsealed(stored))

    def unsealed(self, stored: str) -> str:
        if stored[0] != _SEALED:
            return stored
        check_allowance()
        return self._unseal(stored[1:].partition("\n")[0])

    def _unseal(self, sealed: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            if self._key:
                return _cipher(self._key).decrypt(sealed).decode()
        except InvalidToken:
            pass
        raise Invalid(self.problem or "a value was encrypted with a secret key that is no longer in use")


NO_SECRETS = Vault()


class Secrets:
    def __init__(self, home: Path, key: str | None) -> None:
        self._key_file = home / KEY_FILE
        self._key = key
        self._new_key = random.token_urlsafe(32)  # should the home need one
        self._latest: tuple[Any, Vault] = (None, NO_SECRETS)
        self.on_change: list[Callable[[Tx, str, AuditAction], None]] = []  # they join the transaction

    def open(self, tx: Tx) -> Vault:
        if get_setting(tx, _FINGERPRINT) is None:
            return NO_SECRETS
        rows = [tuple(row) for row in tx.rows(_ALL)]
        if rows != self._latest[0]:
            try:
                self._latest = rows, Vault(self._derived_key(tx), rows)
            except OnbeatError as error:
                return Vault(problem=error.message if tx.first(EXISTING) else None)
        return self._latest[1]

    def check_key(self, tx: Tx) -> None:
        if problem := vault_of(tx).problem:
            raise Conflict(problem)

    def prepare_key(self) -> None:
        """Does the slow part of storing a first secret, so that no turn has to."""
        _cipher(_derive(self._read_key() or self._new_key)[0])

    def set(self, tx: Tx, name: str, value: str) -> None:
        check_name(name, "secret name")
        if not value.strip():
            raise Invalid(f"the value for secret {name} is empty")
        if len(value.encode()) > MAX_ENV_VALUE:
            raise TooLarge(f"the value for secret {name} is larger than the limit of 64 KiB")
        if tx.first(EXISTING) is None:
            fingerprint = _derive(self._read_key() or self._create_key())[1]
            if fingerprint != get_setting(tx, _FINGERPRINT):
                set_setting(tx, _FINGERPRINT, fingerprint)
                tx.write(secrets.delete())  # the new key cannot read the deleted ones
        self._tell(tx, name, "update" if name in vault_of(tx).values else "create")
        self._replace(tx, name, value)

    def delete(self, tx: Tx, name: str, *, unmask: bool = False) -> None:
        """With `unmask`, or without the key, its values are forgotten too."""
        named = secrets.c.name == check_name(name, "secret name")
        if not tx.first((_ALL if unmask else EXISTING).where(named)):
            raise NotFound(f"there is no secret {name!r}; see `onbeat secret list`")
        self._tell(tx, name, "delete")
        if unmask or vault_of(tx).problem:
            tx.write(secrets.delete().where(named))
            return
        if forgotten := tx.scalars(_DELETED_NAMES.offset(_MOST_DELETED - 1)):
            tx.write(secrets.delete().where(secrets.c.name.in_(forgotten)))
        self._replace(tx, name, None)

    def _tell(self, tx: Tx, name: str, action: AuditAction) -> None:
        for hook in self.on_change:
            hook(tx, name, action)

    def _replace(self, tx: Tx, name: str, value: str | None) -> None:
        encrypt, vault = _cipher(self._derived_key(tx)).encrypt, vault_of(tx)
        had = dict.fromkeys([vault.values.get(name), *vault.earlier.get(name, ())])
        earlier = [each.encode() for each in had if each and each != value][:_MOST_EARLIER]
        fitting = sum(size <= _MOST_EARLIER_BYTES for size in accumulate(map(len, earlier)))
        previous = b" ".join(map(encrypt, earlier[: max(fitting, _LEAST_EARLIER)])).decode()
        sealed = encrypt(value.encode()).decode() if value else _DELETED
        tx.put(secrets, name=name, sealed=sealed, previous=previous, updated_at=tx.now)

    def _derived_key(self, tx: Tx) -> bytes:
        wanted = get_setting(tx, _FINGERPRINT)
        key = self._read_key()
        if key and _derive(key)[1] == wanted:
            return _derive(key)[0]
        found = f"this one is {_derive(key)[1]}" if key else "this process has none"
        raise Conflict(
            f"the secrets are encrypted with the key whose fingerprint is {wanted}, and {found}. "
            f"Set ONBEAT_SECRET_KEY to the content of {KEY_FILE} in the home where they were stored."
        )

    def _read_key(self) -> str | None:
        return self._key or (self._key_file.read_text().strip() if self._key_file.exists() else None)

    def _create_key(self) -> str:
        write_key(self._key_file, self._new_key)
        return self._new_key


@cached
def vault_of(tx: Tx) -> Vault:
    return tx.service(Secrets).open(tx)


def write_key(path: Path, key: str) -> None:
    """Private, and on the disk before anything is encrypted with it."""
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(key, file=file, flush=True)
        os.fsync(file.fileno())
    sync_folder(path.parent)


@lru_cache(maxsize=4)
def _derive(key: str) -> tuple[bytes, str]:
    """The cipher's key and its fingerprint. `key` may be a passphrase, so deriving is slow on purpose."""
    material = hashlib.scrypt(key.strip().encode(), salt=b"onbeat secrets", n=2**14, r=8, p=1, dklen=38)
    return urlsafe_b64encode(material[:32]), material[32:].hex()


@lru_cache(maxsize=4)
def _cipher(key: bytes) -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(key)
