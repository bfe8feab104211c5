"""Keyword search and ingestion.

Passages of about 150 words are drawn from a 50,000-word Zipf vocabulary and added as files through
the Python interface, on SQLite. Queries of one to five words are drawn from the same distribution,
so many hold words that occur in nearly every passage.
"""

import asyncio
import itertools
import random
import statistics
import string
import tempfile
import time
from pathlib import Path

from retinue import Runtime

chance = random.Random(0)
WORDS = [
    "".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9))) for _ in range(50_000)
]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(count: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count))


async def main(folder: Path) -> None:
    async with Runtime(database_url=f"sqlite:///{folder}/store.db") as runtime:
        collection = await runtime.knowledge("big")
        for quarter in range(4):
            files = [folder / f"{quarter}-{number}.txt" for number in range(250)]
            for file in files:
                file.write_text("\n".join(words(150)[:1150] for _ in range(100)))
            started = time.perf_counter()
            await collection.add(files)
            total = sum(source.passages for source in await collection.sources())
            print(f"to {total:,} passages: {time.perf_counter() - started:.1f} s (target: level)")
        times = []
        for _ in range(300):
            query, started = words(chance.randint(1, 5)), time.perf_counter()
            await collection.search(query)
            times.append(1000 * (time.perf_counter() - started))
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"search: median {median:.1f} ms, 99th percentile {p99:.1f} ms (target: under 50)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
