"""Checks API keys, and tells loopback addresses from others."""

import hashlib
import ipaddress
from collections.abc import Iterable

from sonoguide.errors import InvalidInput, Unauthenticated

_MIN_KEY_LENGTH = 16


class Keys:
    """Holds the API keys. Each key is one tenant, and with no keys everyone is the same tenant."""

    def __init__(self, keys: Iterable[str]) -> None:
        given = [key.strip() for key in keys if key.strip()]
        if any(len(key) < _MIN_KEY_LENGTH or not key.isascii() for key in given):
            raise InvalidInput("bad_setting", f"An API key needs at least {_MIN_KEY_LENGTH} characters, all ASCII.")
        self._tenants = {_tenant(key) for key in given}

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def tenant(self, authorization: str | None) -> str:
        """Returns the tenant of an `Authorization` header. It compares digests, so its timing reveals no key."""
        if not self._tenants:
            return ""
        scheme, _, key = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or (tenant := _tenant(key.strip())) not in self._tenants:
            raise Unauthenticated("unauthenticated", "Send a valid API key, as `Authorization: Bearer KEY`.")
        return tenant


def is_loopback(host: str | None) -> bool:
    """Returns whether the name or address is this machine's loopback."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _tenant(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32] + ":"
