"""Reads a Redis URL, which may name one server, the sentinels of one, or a cluster."""

from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from redis.asyncio.connection import parse_url

FORMS = (
    "redis://HOST:PORT[/DB], redis+sentinel://HOST:PORT,HOST:PORT/MASTER[/DB] or redis+cluster://HOST:PORT,HOST:PORT"
)

Address = tuple[str, int]
Options = dict[str, Any]

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_CREDENTIALS = ("sentinel_username", "sentinel_password")


class RedisUrl(NamedTuple):
    """The parts of a Redis URL."""

    topology: Literal["server", "sentinel", "cluster"]
    options: Options  # for redis-py's connections; those of one server include its address
    addresses: list[Address]
    master: str
    sentinel_options: Options


def read_url(url: str) -> RedisUrl:
    """Parses a URL. For a bad one it raises `ValueError`, whose text may hold the password."""
    scheme, _, rest = url.partition("://")
    scheme, _, topology = scheme.lower().partition("+")
    if not topology:
        return RedisUrl("server", _options(url), [], "", {})

    # By hand, since `urlsplit` refuses a list of IPv6 addresses.
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    nodes = [node.rpartition(":") for node in hosts.split(",")]
    addresses = [(host.strip("[]"), int(port)) for host, _, port in nodes]
    master, _, database = path.strip("/").partition("/")
    if topology == "cluster":
        database = master
    elif topology != "sentinel" or not master:
        raise ValueError
    options = _options(f"{scheme}://{credentials}{at}/{int(database or 0)}?{query}")
    if topology == "cluster":
        return RedisUrl("cluster", options, addresses, "", {})

    given = dict(parse_qsl(query, keep_blank_values=True))
    options = {name: value for name, value in options.items() if name not in _SENTINEL_CREDENTIALS}
    sentinel_options = options | {"db": 0}
    if given.keys() & _SENTINEL_CREDENTIALS:
        sentinel_options |= {name.removeprefix("sentinel_"): given.get(name) or None for name in _SENTINEL_CREDENTIALS}
    return RedisUrl("sentinel", options, addresses, unquote(master), sentinel_options)


def _options(url: str) -> Options:
    options: Options = dict(parse_url(url))
    if not all(Path(options[name]).is_file() for name in _TLS_FILES if name in options):
        raise ValueError
    return options
