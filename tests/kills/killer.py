"""Runs the program of `app.py` to its end, and kills it with SIGKILL again and again on the way.

Each life is forked from a process that has imported Retinue and nothing more, so it starts in
milliseconds. It is killed a random moment after a random number of requests and effects.
"""

import multiprocessing
import os
import pkgutil
import random
import threading
import time
from itertools import count

from support.batch_provider import BatchProvider
from support.homes import CLEARED
from support.scripts import repository

import retinue
from kills import app, model
from kills.checker import Evidence

STUCK_SECONDS = 120
USED = (
    "library",
    "service",
    "engines",
    "tools",
    "host",
    "sockets",
    "workspace",
    "journal",
    "models",
)

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        each.name
        for package in USED
        for each in pkgutil.walk_packages(
            [f"{retinue.__path__[0]}/{package}"], f"retinue.{package}."
        )
    ]
)


class Fuse:
    """Kills a process after that many signs of its work, or after a while without any."""

    def __init__(self, process, chance):
        self._process, self._signs = process, count(-chance.randint(1, 12))
        self._delay = chance.choice([0, 0.002, 0.02, 0.3, 1]) * chance.random()
        self._timers = []
        if chance.random() < 0.2:
            self._light(chance.expovariate(2))

    def sign(self):
        if next(self._signs) == -1:
            self._light(self._delay)

    def _light(self, seconds):
        self._timers.append(timer := threading.Timer(seconds, self._process.kill))
        timer.start()

    def put_out(self):
        for timer in self._timers:
            timer.cancel()
            timer.join()


def play_round(folder, seed, database_url=None, most_kills=1000, plant=None):
    """In a new home, and a new repository, under `folder`."""
    evidence = Evidence(repository(folder / "project", {"README": "A project.\n"}))
    chance, fuse = random.Random(seed), None

    def reply(seen):
        user = (model.name_of(seen) or "").partition(".")[0]
        has_finished = (folder / f"{user}-has-finished").exists()
        (evidence.forked if has_finished else evidence.requests).append(seen)
        if burning := fuse:
            burning.sign()
        return model.reply(seen)

    with BatchProvider() as provider:
        provider.script = dict.fromkeys(model.ROLES, reply)
        provider.before_creating = provider.after_creating = lambda: fuse and fuse.sign()
        environ = {name: text for name, text in os.environ.items() if not name.startswith(CLEARED)}
        environ |= provider.environ | {"HOME": str(folder), "RETINUE_HOME": str(folder / "home")}
        environ |= {"RETINUE_DATABASE_URL": database_url} if database_url else {}
        while True:
            pipe, their_end = processes.Pipe(duplex=False)
            life = processes.Process(
                target=app.live, args=(their_end, environ, evidence.repository, plant)
            )
            life.start()
            their_end.close()
            fuse = Fuse(life, chance) if evidence.kills < most_kills else None
            if _listen(pipe, life, evidence, fuse) >= 0:
                break
            evidence.kills += 1
        evidence.batched = [seen for batch in provider.batches for seen in batch.requests.values()]
    return evidence


def _listen(pipe, life, evidence, fuse):
    """Until the process has ended. Returns its exit code."""
    deadline = time.monotonic() + STUCK_SECONDS
    try:
        while pipe.poll(deadline - time.monotonic()):
            evidence.told.append(pipe.recv())
            if fuse:
                fuse.sign()
        life.kill()
        raise AssertionError(f"the program is stuck, after {evidence.kills} kills")
    except EOFError:
        return life.join() or life.exitcode
    finally:
        pipe.close()
        if fuse:
            fuse.put_out()
