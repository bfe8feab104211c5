"""A command on a real pseudo-terminal, read as a person would see it."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

from support.programs import RETINUE


class OnTerminal:
    def __init__(self, *args, rows=24, columns=100):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self._screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self._screen)
        env = {
            name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")
        }
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *RETINUE, *map(str, args)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=env | {"TERM": "xterm"},
            # A shell has its background jobs ignore Ctrl-C, and the tests may be one.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def text(self):
        """The screen, with all that has scrolled off it."""
        columns = range(self._screen.columns)
        gone = ["".join(line[x].data for x in columns) for line in self._screen.history.top]
        return "\n".join(line.rstrip() for line in (*gone, *self._screen.display)).rstrip()

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def shows(self, text, last=False):
        """Wait for the text, or for the screen to end with it."""
        deadline = time.monotonic() + 60
        while not (self.text.endswith(text) if last else text in self.text):
            assert time.monotonic() < deadline and self._read(), f"no {text!r} in:\n{self.text}"
        return self.text

    def ends(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, self.text
        return self.process.wait()

    def _read(self):
        with suppress(OSError):
            if select.select([self._ours], [], [], 0.1)[0]:
                self._stream.feed(os.read(self._ours, 2**16))
            return True
        return False
