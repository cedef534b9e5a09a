"""Turns a URL or a redis-py client into connection settings, and names a server without its password."""

import os
import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import redis

from etl.errors import UsageError, option

PRIVATE = "private"
"""The `url` that names the private server."""

Settings = dict[str, Any]
"""The arguments of a redis-py connection, and up to three of our own.

`partitioned` asks for a cluster's partitions. `sentinels` holds the settings of each Sentinel, and `service`
is their name for the primary; these two stand in place of a host and port.
"""

SENTINEL_FORM = "redis+sentinel://HOST:PORT,HOST:PORT/NAME"

_FORMS = (
    f"Use redis://HOST:PORT/DB, rediss://HOST:PORT/DB, {SENTINEL_FORM}, unix:///PATH or the word private."
)
_LARGEST_OPTION = 1_000_000
_SENTINEL_PORT = 26379
_CREDENTIALS = ("username", "password", "credential_provider")
_PLACE = ("host", "port", "path", "db")
_SCHEME = re.compile(r"(?:redis|valkey)(s?)(\+sentinel)?://", re.IGNORECASE)


def settings_of_url(url: str) -> Settings:
    """Check a URL and return its connection settings.

    No message repeats any part of the URL, since any part of a broken one may be the password.
    """
    if not url.strip():
        raise UsageError(
            "the server's URL is empty", hint="Check " + option("url", ...) + f" and REDIS_URL. {_FORMS}"
        )
    if not (scheme := _SCHEME.match(url)):
        return _one_server(url)
    plain_scheme, rest = f"redis{scheme[1].lower()}://", url[scheme.end() :]
    return _behind_sentinels(plain_scheme, rest) if scheme[2] else _one_server(plain_scheme + rest)


def _one_server(url: str) -> Settings:
    try:
        parts = urlsplit(url)
        settings: Settings = dict(redis.connection.parse_url(url))
    except ValueError:
        raise _malformed("the server's URL is malformed") from None
    if parts.fragment or ("@" in parts.path + parts.query and parts.scheme != "unix"):
        raise _malformed("the server's URL is malformed")
    if not settings.get("path" if parts.scheme == "unix" else "host"):
        raise _malformed("the server's URL names no host or socket")
    if parts.scheme != "unix" and not re.fullmatch(r"/?[0-9]*", parts.path):
        raise _malformed("the database in the server's URL is not a number")
    if settings.keys() & {"sentinels", "service"}:
        raise _malformed("the server's URL has an unknown option")
    if parts.scheme != "rediss" and any(name.startswith("ssl_") for name in settings):
        raise UsageError("the server's URL has an ssl_ option, but no TLS", hint="Start it with rediss://.")
    for name in ("socket_timeout", "socket_connect_timeout", "timeout", "max_connections"):
        if not 0 < settings.get(name, 1) < _LARGEST_OPTION:
            raise UsageError(f"{name} in the server's URL must be above 0 and below {_LARGEST_OPTION:,}")
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in settings and not os.path.isfile(settings[name]):
            raise UsageError(f"{name} in the server's URL names no file", hint="Give its absolute path.")
    if (partitioned := settings.pop("partitioned", "false").lower()) not in ("true", "false"):
        raise UsageError("partitioned in the server's URL must be true or false")
    return settings | ({"partitioned": True} if partitioned == "true" else {})


def _behind_sentinels(scheme: str, rest: str) -> Settings:
    """Parse `[USER:PASSWORD@]HOST:PORT[,HOST:PORT…]/NAME[/DB][?OPTIONS]`, as a plain URL for each host."""
    parts = re.fullmatch(r"([^/?#]*@)?([^/?#@]*)(?:/([^/?#@]*)(/[^?#]*)?)?(\?.*)?", rest)
    if not parts:
        raise _malformed("the server's URL is malformed")
    login, hosts, service, database, query = parts.groups("")
    each = [_one_server(f"{scheme}{login}{host}{database}{query}") for host in hosts.split(",")]
    if not service:
        raise UsageError(
            "the Sentinel URL doesn't name the primary",
            hint=f"End it with the name that the Sentinels monitor: {SENTINEL_FORM}.",
        )
    settings = {name: value for name, value in each[0].items() if name not in ("host", "port")}
    sign_in = {
        name: settings.pop(own) for name in _CREDENTIALS[:2] if (own := f"sentinel_{name}") in settings
    }
    shared = {name: it for name, it in settings.items() if name.startswith(("ssl_", "connection_class"))}
    sentinels = [
        {"host": it["host"], "port": it.get("port", _SENTINEL_PORT), **shared, **sign_in} for it in each
    ]
    return settings | {"sentinels": sentinels, "service": unquote(service)}


def settings_of_client(client: redis.Redis | redis.RedisCluster) -> Settings:
    """Return where a client connects and how it signs in, without its retries, decoding or protocol."""
    if isinstance(client, redis.RedisCluster):
        client = client.get_redis_connection(client.get_default_node())
    pool = client.connection_pool
    settings = {
        name: value
        for name, value in pool.connection_kwargs.items()
        if name in (*_PLACE, *_CREDENTIALS, "client_name") or name.startswith("ssl_")
    }
    if isinstance(pool, redis.SentinelConnectionPool):
        if not pool.is_master:
            raise UsageError("this client is for a replica", hint="Pass the one from Sentinel.master_for.")
        # Its own class of connection would look the primary up, and reconnect, behind our back.
        is_tls = issubclass(pool.connection_class, redis.SSLConnection)
        return settings | {
            "connection_class": redis.SSLConnection if is_tls else redis.Connection,
            "sentinels": [*map(settings_of_client, pool.sentinel_manager.sentinels)],
            "service": pool.service_name,
        }
    if not settings.keys() & {"host", "path"}:
        raise UsageError("this client names no server of its own", hint="Pass the primary's URL instead.")
    return settings | {"connection_class": pool.connection_class}


def uses_tls(settings: Settings) -> bool:
    return issubclass(settings.get("connection_class", redis.Connection), redis.SSLConnection)


def address_of(settings: Settings) -> str:
    """Return the server's URL, with no user or password, and only the options that choose its keys."""
    database = settings.get("db") or 0
    options = ["partitioned=true"] if settings.get("partitioned") else []
    scheme = "rediss" if uses_tls(settings) else "redis"
    if "path" in settings:
        address = f"unix://{settings['path']}"
        options[:0] = [f"db={database}"] if database else []
    elif "sentinels" in settings:
        hosts = ",".join(map(_host_and_port, settings["sentinels"]))
        address = f"{scheme}+sentinel://{hosts}/{quote(settings['service'], safe='')}/{database}"
    else:
        address = f"{scheme}://{_host_and_port(settings)}/{database}"
    return f"{address}?{'&'.join(options)}" if options else address


def _host_and_port(settings: Settings) -> str:
    host = settings.get("host", "localhost")
    return f"{f'[{host}]' if ':' in host else host}:{settings.get('port', 6379)}"


def _malformed(message: str) -> UsageError:
    return UsageError(message, hint=f"{_FORMS} Percent-encode any / ? # or @ in a password.")
