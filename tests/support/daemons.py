"""Ending the daemons that a test's commands started."""

import http.client
import socket
from contextlib import closing, suppress

from retinue.sockets.address import PATH, ShortPath


def stop_daemons(folder):
    for path in folder.glob("*/daemon*.sock"):
        with suppress(OSError), closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            with ShortPath(str(path)) as short:
                connection.sock.connect(short)
            connection.request("POST", f"{PATH}daemon-stop", "{}")
            connection.getresponse().read()
