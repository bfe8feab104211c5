"""Real `retinue worker` processes, on the database that the environment names."""

import os
import signal
from pathlib import Path

import psycopg

from support.programs import eventually, spawn

LEFT = "SELECT turn FROM placements UNION ALL SELECT queueing_lock FROM procrastinate_jobs"


def query(sql, *values):
    with psycopg.connect(os.environ["RETINUE_DATABASE_URL"], autocommit=True) as connection:
        cursor = connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else None


class Workers:
    def __init__(self, folder):
        self._folder, self._logs = Path(folder), {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._logs:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process, log in self._logs.items():
            try:
                process.wait(60)
            finally:
                process.kill()
            assert "Traceback" not in log.read_text(), log.read_text()

    def start(self, *args, count=1, **options):
        """Start that many together, and wait until all take turns."""
        started = []
        for _ in range(count):
            path = self._folder / f"worker-{len(self._logs)}.log"
            with path.open("w") as log:
                started.append(spawn("worker", *args, stdout=log, stderr=log, **options))
            self._logs[started[-1]] = path

        def ready():
            for process in started:
                assert process.poll() is None, self._logs[process].read_text()
            return all("Taking turns" in self._logs[each].read_text() for each in started)

        eventually(ready)
        return started
