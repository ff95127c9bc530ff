"""Downloading one URL politely and within limits. Every failure has a name."""

import asyncio
import ipaddress
import socket
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from yarl import URL

from datatools.errors import require_range

POLITE_PER_HOST = 4
DEFAULT_CONNECTIONS = 64
PRIVATE = "private address"
_REDIRECTS = 8
_LONGEST_WAIT_S = 120
_WORTH_RETRYING = (408, 425, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Limits:
    """`connections` replaces both the overall limit and the polite one per host."""

    connections: int | None = None
    timeout_s: float = 20
    max_megabytes: float = 25
    retries: int = 2
    allow_private: bool = False

    def __post_init__(self) -> None:
        require_range("--connections", self.connections, 1, 1000)
        require_range("--timeout", self.timeout_s, 0.1)
        require_range("--max-megabytes", self.max_megabytes, 0.001, 256)
        require_range("--retries", self.retries, 0, 10)


class Failed(Exception):
    """`may_retry` failures are tried again by `--retry`; those with a `wait_s` also within this run."""

    def __init__(self, reason: str, may_retry: bool = False, wait_s: float | None = None) -> None:
        super().__init__(reason)
        self.reason, self.may_retry, self.wait_s = reason, may_retry, wait_s


class PrivateAddress(OSError):
    pass


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[12:]) if ip in ipaddress.ip_network("64:ff9b::/96") else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return ip.is_global and not ip.is_multicast


def _public_socket(address_info: Any) -> socket.socket:
    """Checked here, on the address that is really dialled, so that no name or redirect gets around it."""
    family, kind, protocol, _, address = address_info
    with suppress(ValueError):
        if is_public(address[0]):
            return socket.socket(family, kind, protocol)
    raise PrivateAddress(PRIVATE)


def _retry_after(response: aiohttp.ClientResponse) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        return float(value) if value.isdecimal() else max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError:
        return 0


class Downloader:
    """Make it, use it and close it on one event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.slots = asyncio.Semaphore(limits.connections or DEFAULT_CONNECTIONS)
        self._hosts: dict[str | None, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(limits.connections or POLITE_PER_HOST)
        )
        self._quiet_until: dict[str | None, float] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ttl_dns_cache=300, socket_factory=None if limits.allow_private else _public_socket
            ),
            timeout=aiohttp.ClientTimeout(
                total=3 * limits.timeout_s, sock_connect=limits.timeout_s, sock_read=limits.timeout_s
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "User-Agent": "skyloop",
                "Accept": "image/jpeg,image/png,image/*;q=0.8",
                "Accept-Encoding": "identity",
            },
            read_bufsize=2**19,
        )

    async def close(self) -> None:
        await self._session.close()

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        limit, parts, size = self._limits.max_megabytes * 2**20, [], 0
        if (response.content_length or 0) > limit:
            raise Failed("too large")
        async for part in response.content.iter_any():
            parts.append(part)
            if (size := size + len(part)) > limit:
                raise Failed("too large")
        return b"".join(parts)

    async def _hop(self, url: URL) -> bytes | URL:
        """The body, or where to go next."""
        if url.scheme not in ("http", "https") or not url.host:
            raise Failed("not an http address")
        if "photo_unavailable" in url.path:
            raise Failed("placeholder")
        async with self._hosts[url.host]:
            while (quiet_s := self._quiet_until.get(url.host, 0) - time.monotonic()) > 0:
                await asyncio.sleep(quiet_s)
            async with self.slots, self._session.get(url, allow_redirects=False) as response:
                if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                    return url.join(URL(response.headers["Location"]))
                if response.status == 200:
                    return await self._body(response)
                if response.status not in _WORTH_RETRYING:
                    raise Failed(f"status {response.status}")
                if (wait_s := _retry_after(response)) > _LONGEST_WAIT_S:
                    raise Failed(f"status {response.status}", True)
                # The server has asked for quiet, and that holds for all its other URLs too.
                self._quiet_until[url.host] = max(self._quiet_until.get(url.host, 0), time.monotonic() + wait_s)
                raise Failed(f"status {response.status}", True, wait_s)

    async def _attempt(self, address: str) -> bytes:
        try:
            result: bytes | URL = URL(address)
            for _ in range(_REDIRECTS):
                assert isinstance(result, URL)
                if isinstance(result := await self._hop(result), bytes):
                    return result
            raise Failed("redirect loop")
        except TimeoutError:
            raise Failed("timed out", True, 0) from None
        except aiohttp.ClientSSLError:
            raise Failed("bad certificate") from None
        except aiohttp.ClientConnectorError as error:
            raise Failed(PRIVATE if PRIVATE in str(error.os_error) else "host not reachable", True) from None
        except (ValueError, aiohttp.InvalidURL):
            raise Failed("not an http address") from None
        except (aiohttp.ClientError, OSError):
            raise Failed("connection broke", True, 0) from None

    async def get(self, address: str) -> bytes:
        """The body of a 200 answer; anything else raises `Failed`."""
        for attempt in range(self._limits.retries):
            try:
                return await self._attempt(address)
            except Failed as failure:
                if failure.wait_s is None:
                    raise
                await asyncio.sleep(max(failure.wait_s, 0.5 * 2**attempt))
        return await self._attempt(address)
