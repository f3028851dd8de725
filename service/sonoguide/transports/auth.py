"""Who may call the service."""

import hashlib
import ipaddress
from collections.abc import Iterable

from sonoguide.errors import InvalidInput, Unauthenticated

_SHORTEST_KEY = 16


class Keys:
    """With none, everyone is the same tenant."""

    def __init__(self, keys: Iterable[str]) -> None:
        given = [key.strip() for key in keys if key.strip()]
        if any(len(key) < _SHORTEST_KEY or not key.isascii() for key in given):
            raise InvalidInput("bad_setting", f"An API key needs at least {_SHORTEST_KEY} characters, all ASCII.")
        self._tenants = {_tenant(key) for key in given}

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def tenant(self, authorization: str | None) -> str:
        """Digests are compared, so the time that it takes says nothing of a key."""
        if not self._tenants:
            return ""
        scheme, _, key = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or (tenant := _tenant(key.strip())) not in self._tenants:
            raise Unauthenticated("unauthenticated", "Send a valid API key, as `Authorization: Bearer KEY`.")
        return tenant


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _tenant(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32] + ":"
