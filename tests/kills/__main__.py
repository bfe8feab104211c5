"""Kill trees at random until that many kills are counted, on SQLite and PostgreSQL in turn.

    cd tests && python -m kills 2000 [FIRST_SEED]

A round that has a fault keeps its folder, and the script exits with 1.
"""

import itertools
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from support.postgres import Postgres

from kills.checker import faults
from kills.killer import play_round


def main(wanted, first_seed=0):
    logging.getLogger("aiohttp.server").disabled = True  # each kill breaks its connections
    kills, faulty = {"SQLite": 0, "PostgreSQL": 0}, 0
    with Postgres() as postgres:
        for seed in itertools.count(first_seed):
            database, folder = list(kills)[seed % 2], Path(tempfile.mkdtemp(prefix="kills-"))
            url = postgres.new_database() if database == "PostgreSQL" else None
            evidence = play_round(folder, seed, url)
            kills[database] += evidence.kills
            if found := faults(evidence):
                faulty += 1
                print(f"Seed {seed} on {database}, in {folder}:", *found, sep="\n  ")
            else:
                shutil.rmtree(folder)
            print(f"{seed - first_seed + 1} rounds, {faulty} with faults. Kills: {kills}")
            if sum(kills.values()) >= wanted:
                break
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
