"""The embedded model: Hugging Face weights, run in this process by mistralrs."""

import asyncio
import os
import sys
import threading
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from retinue.core.events import Reply, Requested
from retinue.core.outcomes import Usage
from retinue.definitions.models import ModelDefinition
from retinue.errors import DefinitionError, install_command
from retinue.models import local_prompt
from retinue.models.families import family_of
from retinue.models.files import fit_files
from retinue.models.protocol import ContextOverflow, Draft, ModelError, Request
from retinue.models.stand_ins import require_allowed
from retinue.threads import in_thread

DEFAULT_LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_MAX_TOKENS = 600
DEFAULT_CONTEXT_TOKENS = 8192

_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model"]
_loading = threading.Lock()


class LocalModel:
    priced = True

    def __init__(self, definition: ModelDefinition) -> None:
        if not find_spec("mistralrs"):
            raise DefinitionError(f"{definition.model} needs an extra: {install_command('local')}")
        self._definition = definition
        self.name, self.settings = definition.model, definition.settings
        self.context_tokens = definition.context_tokens or DEFAULT_CONTEXT_TOKENS

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return 0

    async def reply(self, request: Request) -> Reply:
        require_allowed(self.name)
        request.items = await fit_files(request.items, family_of(self.name), None, self.name)
        request.settings = request.settings.over(self._definition.settings)
        runner = await in_thread(lambda: load(self.name.partition(":")[2]))
        if request.admit:
            await request.admit()
        draft, text, started = Draft(request.emit), [], time.monotonic()
        loop, cancelled = asyncio.get_running_loop(), threading.Event()
        if request.emit:
            request.emit(Requested(draft.id, self.name))

        def show(piece: str) -> None:
            text.append(piece)
            if draft.text or not local_prompt.may_be_call("".join(text)):
                draft.text.append(piece if draft.text else "".join(text))
                draft.flush()

        def generate() -> None:
            for piece in _generate(runner, request, draft):
                if cancelled.is_set():
                    return
                loop.call_soon_threadsafe(show, piece)

        try:
            async with asyncio.timeout(request.seconds):
                await in_thread(generate)
        except (ValueError, RuntimeError) as error:
            overflow = "maximum" in str(error) and "length" in str(error)
            raise (ContextOverflow if overflow else ModelError)(f"{self.name}: {error}") from None
        finally:
            cancelled.set()
        if not draft.text:
            local_prompt.read_calls("".join(text), draft)
        return draft.reply(self.name, "local", time.monotonic() - started)


def _generate(runner: Any, request: Request, draft: Draft) -> Any:
    from mistralrs import ChatCompletionRequest

    settings, grammar = request.settings, local_prompt.grammar(request)
    chat = ChatCompletionRequest(
        messages=local_prompt.messages(request),
        model="default",
        stream=True,
        max_tokens=settings.max_tokens or DEFAULT_MAX_TOKENS,
        temperature=settings.temperature or 0,
        top_p=settings.top_p,
        stop_seqs=settings.stop,
        grammar=grammar,
        grammar_type="lark" if grammar else None,
    )
    for chunk in runner.send_chat_completion_request(chat):
        choice = chunk.choices[0]
        draft.truncated = choice.finish_reason == "length"
        if chunk.usage:
            draft.usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens, 0, 1, 0.0)
        if choice.delta.content:
            yield choice.delta.content


def load(source: str) -> Any:
    with _loading:
        try:
            return _load(source)
        except Exception as error:
            raise ModelError(f"cannot load local:{source}: {error}") from error


@cache
def _load(source: str) -> Any:
    os.environ.setdefault("RUST_LOG", "error")  # it logs to standard output
    from mistralrs import ModelDType, Runner, Which

    folder = download(source, _FILES)
    _say(f"Loading {source}.")
    which: Any = Which.Plain(model_id=folder, dtype=ModelDType.F32)
    return Runner(which=which, in_situ_quant="Q8_0", token_source="none")


def download(source: str, patterns: list[str]) -> str:
    """The folder with a model's files, whose weights the first pattern matches.

    Only the first use needs the network.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if Path(source).expanduser().is_dir():
        return str(Path(source).expanduser())
    try:
        folder = snapshot_download(source, allow_patterns=patterns, local_files_only=True)
        if any(Path(folder).glob(patterns[0])):
            return folder
    except FileNotFoundError:
        pass
    with disable_progress_bars():
        files = snapshot_download(source, allow_patterns=patterns, dry_run=True)
    size = sum(file.file_size or 0 for file in files if file.will_download)
    _say(f"Downloading {source} from huggingface.co ({size / 1e6:,.0f} MB). This happens once.")
    return snapshot_download(source, allow_patterns=patterns)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
