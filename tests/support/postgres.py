"""A real PostgreSQL on loopback, in a folder of its own."""

import glob
import itertools
import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from support.programs import need


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def lasting_port():
    """Below those that the system hands out, so that nothing takes it during a restart."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000)))
            return probe.getsockname()[1]


class Postgres:
    def __init__(self, programs="/usr/lib/postgresql/*/bin"):
        self._programs = programs

    def __enter__(self):
        found = sorted(glob.glob(f"{self._programs}/initdb")) or [shutil.which("initdb")]
        self._bin = Path(need(found[-1], "PostgreSQL")).resolve().parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder = tempfile.mkdtemp(prefix="retinue-pg-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port, self._numbers = lasting_port(), itertools.count()
        self._run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c max_connections=300"
        self._run("pg_ctl", "-w", "-o", options, "-l", f"{self._folder}/log", "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def url(self, name="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *args):
        command = [self._bin / program, "-D", f"{self._folder}/data", *args]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)
