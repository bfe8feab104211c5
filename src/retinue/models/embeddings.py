"""Embedding models: a provider's `/embeddings` route, or ONNX weights run in this process."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError, install_command
from retinue.models.connection import Vaulted
from retinue.models.failures import from_response
from retinue.models.local import download
from retinue.models.pool import ModelPool
from retinue.models.prices import Tariff
from retinue.models.protocol import ModelError
from retinue.models.remote import proxy_for
from retinue.models.retries import with_retries
from retinue.models.stand_ins import require_allowed
from retinue.threads import in_thread

BATCH = 64
MAX_LOCAL_TOKENS = 512

Vectors = list[list[float]]


class Embedder:
    """Raises `DefinitionError` if its key, address or extra is missing."""

    def __init__(
        self,
        pool: ModelPool,
        definition: ModelDefinition,
        environ: Mapping[str, str],
        vaulted: Vaulted | None = None,
    ) -> None:
        self.name = f"{definition.model}/{definition.embedding_dim or ''}"
        self._pool, self._definition = pool, definition
        self._local = definition.model.startswith("local:")
        if self._local and not (find_spec("onnxruntime") and find_spec("tokenizers")):
            raise DefinitionError(f"{definition.model} needs an extra: {install_command('local')}")
        if not find_spec("numpy"):
            raise DefinitionError(
                f"{definition.model} needs an extra: {install_command('embeddings')}"
            )
        if not self._local:
            self._connection, self._endpoint = pool.connect(
                definition.model_copy(update={"kind": "embedding"}), environ, vaulted
            )
            self._tariff = Tariff(definition, self._connection.provider.price_list)
        self.priced = self._local or self._tariff.known

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        """One request, for at most `BATCH` texts."""
        require_allowed(self._definition.model)
        if self._local:
            source = self._definition.model.partition(":")[2]
            vectors, usage = await in_thread(lambda: _load(source)(texts)), Usage(usd=0.0)
        else:
            vectors, usage = await with_retries(
                self._connection, self._endpoint, lambda: self._request(texts)
            )
        wanted = self._definition.embedding_dim or len(vectors[0] if vectors else ())
        if len(vectors) != len(texts) or any(len(vector) != wanted for vector in vectors):
            raise ModelError(
                f"{self._definition.model} did not give a vector of {wanted} numbers for each text."
            )
        return vectors, usage

    async def _request(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        connection, body = (
            self._connection,
            dict[str, Any](model=self._connection.model, input=texts),
        )
        if self._definition.embedding_dim and connection.model.startswith(
            ("text-embedding-3", "gemini-")
        ):
            body["dimensions"] = self._definition.embedding_dim
        url = URL(f"{connection.base_url}/embeddings")
        try:
            async with (
                asyncio.timeout(self._definition.idle_seconds),
                self._pool.http().post(
                    url,
                    params=connection.query,
                    json=body,
                    headers=connection.headers | {"Accept": "application/json"},
                    proxy=proxy_for(url),
                    allow_redirects=False,
                ) as response,
            ):
                content = await response.read()
            if response.status != 200:
                raise from_response(response.status, response.headers, content)
            reply = msgspec.json.decode(content, type=_Reply)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise ModelError(
                f"the request failed: {type(error).__name__}.", transient=True
            ) from None
        usage = Usage(
            (reply.usage or {}).get("prompt_tokens") or sum(map(len, texts)) // 4, requests=1
        )
        usage.usd = self._tariff.cost(usage, 0)
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)], usage


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Item]
    usage: dict[str, Any] | None = None


@cache
def _load(source: str) -> Callable[[Sequence[str]], Vectors]:
    import numpy as np
    import onnxruntime
    from tokenizers import Padding, Tokenizer, Truncation

    try:
        files = ["onnx/model.onnx", "tokenizer.json", "1_Pooling/config.json"]
        folder = Path(download(source, files))
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        session = onnxruntime.InferenceSession(
            folder / files[0], providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ModelError(f"cannot load local:{source}, which needs {files[0]}: {error}") from error
    tokenizer.truncation, tokenizer.padding = Truncation(MAX_LOCAL_TOKENS), Padding()
    compiled = tokenizer.compile()
    pooling = folder / files[2]
    first_token = pooling.exists() and json.loads(pooling.read_bytes()).get(
        "pooling_mode_cls_token"
    )
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def embed(texts: Sequence[str]) -> Vectors:
        encoded = compiled.encode_batch(list(texts))
        inputs = {
            each.name: np.array([getattr(text, fields[each.name]) for text in encoded], np.int64)
            for each in session.get_inputs()
        }
        states, mask = session.run(None, inputs)[0], inputs["attention_mask"][..., None]
        vectors: Vectors = (
            states[:, 0] if first_token else (states * mask).sum(1) / mask.sum(1)
        ).tolist()
        return vectors

    return embed
