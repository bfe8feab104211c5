"""Downloading from an address that a model or a caller chose."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohttp
from yarl import URL

from retinue.core.attachments import MAX_ATTACHMENT_BYTES, Attachment
from retinue.errors import Refused
from retinue.models.pool import certificates
from retinue.models.remote import proxy_for
from retinue.workspace.hosts import covers

MAX_REDIRECTS = 10
SECONDS = 60
_NAT64 = ip_network("64:ff9b::/96")


@dataclass
class Page:
    url: URL
    media_type: str
    charset: str | None
    content: bytes

    def attachment(self) -> Attachment:
        return Attachment.of(self.content, self.media_type, self.url.name)


async def download(
    address: str,
    network: Sequence[str] | None,
    *,
    private: bool = False,
    check: Callable[[str], None] = lambda _: None,
) -> Page:
    """Each redirect is checked like the first address. `network` lists the hosts that may be
    reached, and only one that it names exactly may be private, unless `private` is set."""
    try:
        url = URL(address)
        async with asyncio.timeout(SECONDS):
            for _ in range(MAX_REDIRECTS + 1):
                check(str(url))
                host = _allowed_host(url, network)
                is_named = host in map(str.lower, network or ())
                found = await _get(url, private or is_named)
                if isinstance(found, Page):
                    return found
                url = found
    except TimeoutError:
        raise Refused(f"{address} did not answer within {SECONDS} s.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Refused(f"cannot fetch {address}: {error}") from None
    raise Refused(f"{address} redirected more than {MAX_REDIRECTS} times.")


def _allowed_host(url: URL, network: Sequence[str] | None) -> str:
    if url.scheme not in ("http", "https") or not url.host:
        raise Refused(f"{url} is not an http or https address.")
    if network is not None and not any(covers(pattern, url.host) for pattern in network):
        raise Refused(f"the network policy does not allow {url.host}.")
    return url.host


async def _get(url: URL, private: bool) -> Page | URL:
    proxy = proxy_for(url)
    if proxy and not private:  # the proxy connects, so the name is checked beforehand
        for found in await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port):
            _check(url, str(found[4][0]))

    def checked_socket(found: Any) -> socket.socket:
        """The address is checked as it is dialled, so a second look-up cannot change it."""
        if not (private or proxy):
            _check(url, found[4][0])
        return socket.socket(*found[:3])

    connector = aiohttp.TCPConnector(
        ssl=certificates(), socket_factory=checked_socket, happy_eyeballs_delay=None
    )
    async with (
        aiohttp.ClientSession(connector=connector, headers={"User-Agent": "Retinue"}) as http,
        http.get(url, proxy=proxy, allow_redirects=False) as response,
    ):
        if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
            return url.join(URL(response.headers["Location"]))
        if not response.ok:
            raise Refused(f"{url} answered HTTP {response.status} {response.reason}.")
        content = bytearray()
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > MAX_ATTACHMENT_BYTES:
                raise Refused(f"{url} is larger than the limit of 20 MB.")
        return Page(url, response.content_type, response.charset, bytes(content))


def _check(url: URL, text: str) -> None:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if not address.is_global or address.is_multicast:
        raise Refused(f"{url.host} is not a public address, and no network policy names it.")
