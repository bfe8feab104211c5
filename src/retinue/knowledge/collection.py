"""Collections of documents, searched by keyword and, with a model for it, by meaning."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from retinue.core.outcomes import Usage
from retinue.core.values import storable
from retinue.core.views import Added, Passage, Source
from retinue.definitions.bundle import Definitions
from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError, Refused
from retinue.journal.journal import Journal
from retinue.journal.queries.passages import CollectionId, IndexedPassage
from retinue.knowledge import documents, keywords
from retinue.models.connection import Vaulted
from retinue.models.embeddings import Embedder, Vectors
from retinue.models.pool import ModelPool, unnamed_model
from retinue.threads import in_thread

_FUSION_OFFSET = 60
"""The customary constant of reciprocal rank fusion."""


def embedder_for(
    name: str | None,
    definitions: Definitions,
    pool: ModelPool,
    environ: Mapping[str, str],
    vaulted: Vaulted | None = None,
) -> Embedder | None:
    if name and ":" in name:
        return Embedder(pool, unnamed_model(name), environ, vaulted)
    defaults = (m for m in definitions.models if m.default and m.kind == "embedding")
    model = definitions.get(ModelDefinition, name) if name else next(defaults, None)
    if model and model.kind != "embedding":
        raise DefinitionError(f'"{name}" is not an embedding model. Give it "kind: embedding".')
    return Embedder(pool, model, environ, vaulted) if model else None


@dataclass
class Collection:
    journal: Journal
    id: CollectionId
    embedder: Embedder | None = None
    admit: Callable[[], Awaitable[None]] | None = None
    charge: Callable[[Usage], object] | None = None

    async def add(self, paths: Iterable[str | Path]) -> Added:
        """Add files, and the readable kinds of file in folders. One that fails spares the rest."""
        known = {s.name: s.digest for s in await self.sources()}
        report = Added()
        for path in await in_thread(lambda: list(dict.fromkeys(_files(paths)))):
            name, warnings = storable(str(path)), list[str]()
            try:
                digest, passages = await in_thread(partial(_read, path, known.get(name), warnings))
            except Refused as error:
                report.errors.append(f"{name}: {error}")
                continue
            report.warnings += [f"{name}: {warning}" for warning in warnings]
            if passages:
                await self._put(name, digest, passages)
            (report.added if passages else report.unchanged).append(name)
        await self._embed_missing()
        return report

    async def add_text(self, name: str, text: str) -> None:
        """Add Markdown or plain text under a name, which replaces what had that name."""
        content = storable(text).encode()
        passages = await in_thread(lambda: keywords.indexed(documents.passages_of(content, ".md")))
        await self._put(name, hashlib.sha256(content).hexdigest(), passages)
        await self._embed_missing()

    async def keep(self, paths: Sequence[Path]) -> Added:
        """Add what is at the paths, and drop the documents that have gone from under them."""
        roots = [path.resolve() for path in paths]
        for source in await self.sources():
            if any(map(Path(source.name).is_relative_to, roots)) and not Path(source.name).exists():
                await self.remove(source.name)
        return await self.add(paths)

    async def sources(self) -> list[Source]:
        return await self.journal.read(lambda tx: tx.passages.sources(self.id))

    async def remove(self, name: str) -> bool:
        return await self.journal.write(self.id.token, lambda tx: tx.passages.remove(self.id, name))

    async def search(self, query: str, count: int = 5) -> list[Passage]:
        wanted = count * 4 if self.embedder else count
        rankings = [await self.journal.read(lambda tx: keywords.search(tx, self.id, query, wanted))]
        if self.embedder and query.strip():
            from retinue.knowledge.vectors import nearest

            await self._embed_missing()
            (vector,) = await self._embed([query])
            rankings.append(
                await nearest(self.journal, self.id, self.embedder.name, vector, wanted)
            )
        scores: dict[int, float] = defaultdict(float)
        for ranking in rankings:
            for rank, id in enumerate(ranking):
                scores[id] += 1 / (_FUSION_OFFSET + rank)
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:count]
        return await self.journal.read(lambda tx: tx.passages.with_ids(best))

    async def _put(self, name: str, digest: str, passages: list[IndexedPassage]) -> None:
        source = Source(name, digest, len(passages), time.time())
        await self.journal.write(
            self.id.token, lambda tx: tx.passages.put(self.id, source, passages)
        )

    async def _embed_missing(self) -> None:
        if self.embedder:
            from retinue.knowledge.vectors import embed_missing

            await embed_missing(self.journal, self.id, self.embedder.name, self._embed)

    async def _embed(self, texts: Sequence[str]) -> Vectors:
        assert self.embedder
        if self.admit:
            await self.admit()
        vectors, usage = await self.embedder.embed(texts)
        if self.charge and usage.requests:
            self.charge(usage)
        return vectors


def _files(paths: Iterable[str | Path]) -> Iterator[Path]:
    """A folder's hidden files, Word's lock files and links that leave it are passed over."""
    for path in (Path(each).expanduser().resolve() for each in paths):
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*")):
            hidden = any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
            readable = file.suffix.lower() in documents.PLAIN + documents.CONVERTED
            if readable and not hidden and file.is_file() and file.resolve().is_relative_to(path):
                yield file


def _read(
    path: Path, known_digest: str | None, warnings: list[str]
) -> tuple[str, list[IndexedPassage]]:
    content = documents.read_bytes(path)
    digest = hashlib.sha256(content).hexdigest()
    if digest == known_digest:
        return digest, []
    return digest, keywords.indexed(documents.passages_of(content, path.suffix, warnings))


def citation(passage: Passage) -> str:
    """The file's folder and name, which tell files apart without giving the host's paths away."""
    path = Path(passage.source)
    name = str(Path(*path.parts[-2:])) if path.is_absolute() else passage.source
    return f"{name}, {passage.place}" if passage.place else name
