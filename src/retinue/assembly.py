"""Putting a host together: the one place that hands it the layers above it."""

import socket
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from retinue.engines import engine
from retinue.host.host import Host


def new_host(url: str, *, served: bool = False) -> Host:
    return Host(url, engine, serve_sessions, served=served)


def serve_sessions(
    host: Host, listener: socket.socket, accesses: Mapping[str, Any]
) -> AbstractAsyncContextManager[None]:
    """Imported on first use, so that a run without programs loads no server."""
    from retinue.sockets.listener import serving_sessions

    return serving_sessions(host, listener, accesses)
