"""The TLS options of a MySQL URL, as MySQL's client and the Python drivers spell them."""

import ssl
from collections.abc import Mapping
from typing import NamedTuple

from onbeat.core.errors import Invalid

_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_TEXTS = ("ssl_mode", "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")
# The mode that each flag stands for when it is on, and when it is off. The first that names one counts.
_FLAGS = {
    "ssl_disabled": ("DISABLED", None),
    "ssl_verify_identity": ("VERIFY_IDENTITY", None),
    "ssl_verify_cert": ("VERIFY_CA", "REQUIRED"),
    "ssl_check_hostname": ("VERIFY_IDENTITY", "VERIFY_CA"),
    "ssl": ("VERIFY_IDENTITY", "DISABLED"),
}
_ON, _OFF = ("true", "1", "yes", "on"), ("false", "0", "no", "off")


class Tls(NamedTuple):
    context: ssl.SSLContext | None
    is_required: bool


def is_tls_option(name: str) -> bool:
    return name.lower().startswith("ssl")


def read_tls(options: Mapping[str, str]) -> Tls:
    given = {
        name.lower().replace("-", "_").replace("sslmode", "ssl_mode"): value
        for name, value in options.items()
        if is_tls_option(name)
    }
    if unknown := given.keys() - {*_TEXTS, *_FLAGS}:
        raise Invalid(f"ONBEAT_DB has an unknown option {min(unknown)}; those for TLS are ssl, {', '.join(_TEXTS)}")
    mode = _mode(given)
    if mode == "DISABLED":
        return Tls(None, False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    try:
        if _has_authority(given):
            context.load_verify_locations(given.get("ssl_ca"), given.get("ssl_capath"))
        elif mode.startswith("VERIFY"):
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "ssl_cert" in given:
            context.load_cert_chain(given["ssl_cert"], given.get("ssl_key"), given.get("ssl_key_password", ""))
        if "ssl_cipher" in given:
            context.set_ciphers(given["ssl_cipher"])
    except OSError as error:
        named = ", ".join(f"{name}={given[name]}" for name in _TEXTS if name in given and "password" not in name)
        raise Invalid(f"ONBEAT_DB's TLS options cannot be used ({named}): {error}") from None
    # What is to be verified or presented must not be passed over by a server that offers no TLS.
    return Tls(context, mode != "PREFERRED" or _has_authority(given) or "ssl_cert" in given)


def _has_authority(given: Mapping[str, str]) -> bool:
    return "ssl_ca" in given or "ssl_capath" in given


def _mode(given: Mapping[str, str]) -> str:
    implied = []
    for name, (when_on, when_off) in _FLAGS.items():
        if name in given:
            if given[name].lower() not in _ON + _OFF:
                raise Invalid(f"ONBEAT_DB's option {name} is true or false, not {given[name]!r}")
            implied.append(when_on if given[name].lower() in _ON else when_off)
    if "ssl_mode" in given:
        if (mode := given["ssl_mode"].upper().replace("-", "_")) not in _MODES:
            raise Invalid(f"ONBEAT_DB's ssl-mode is one of {', '.join(_MODES)}, not {given['ssl_mode']!r}")
        return mode
    if flagged := next(filter(None, implied), None):
        return flagged
    if _has_authority(given):
        return "VERIFY_CA" if "ssl_verify_identity" in given else "VERIFY_IDENTITY"  # that flag is off
    return "REQUIRED" if given.keys() & _TEXTS else "PREFERRED"
