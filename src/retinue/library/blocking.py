"""A runtime for code that has no event loop, such as Django, Flask and Celery."""

import asyncio
import atexit
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, Unpack

from typing_extensions import TypeVar

from retinue.core.attachments import FileSource
from retinue.core.results import RunResult
from retinue.definitions.bundle import Definitions
from retinue.errors import StoreError
from retinue.host.waiter import OnInteraction
from retinue.library.app_calls import AppCalls
from retinue.library.declaration import Target
from retinue.library.events import StreamEvent, TreeEvent
from retinue.library.loops import Stepper, blocking_wait
from retinue.library.options import RunOptions, StartOptions
from retinue.library.session import Session

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D", default=Any)
R = TypeVar("R", default=Any)
Output = TypeVar("Output", default=Any, covariant=True)


class _Thread:
    """The loop of an open runtime. It starts on first use, and so after a server has forked."""

    def __init__(self, runtime: Any) -> None:
        self._runtime, self._lock = runtime, threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._process, self.is_closed = 0, False

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        if threading.current_thread() is self._thread:
            raise RuntimeError("this would block the runtime's own loop. Await the call instead.")
        return blocking_wait(self.open(), work())

    def follow(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        step = Stepper(items)
        try:
            while found := self.wait(step.next):
                yield found[0]
        finally:
            if self._loop and self._process == os.getpid():
                asyncio.run_coroutine_threadsafe(step.close(), self._loop)

    def open(self) -> asyncio.AbstractEventLoop:
        if self._loop and self._process != os.getpid():
            raise StoreError(
                "this runtime was opened before the process forked. Make its first call in the "
                "worker, and not while the application is imported."
            )
        with self._lock:
            if self.is_closed:
                raise StoreError("the runtime is closed.")
            self._loop = self._loop or self._started()
            return self._loop

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._process != os.getpid():
            return
        with self._lock:
            loop, thread, self._loop, self.is_closed = self._loop, self._thread, None, True
        if loop and thread:
            loop.call_soon_threadsafe(self._closing.set)
            thread.join()

    def _started(self) -> asyncio.AbstractEventLoop:
        opened: Future[asyncio.AbstractEventLoop] = Future()

        async def serve() -> None:
            self._closing = asyncio.Event()
            try:
                async with self._runtime:
                    opened.set_result(asyncio.get_running_loop())
                    await self._closing.wait()
            except Exception as error:
                if opened.done():
                    raise
                opened.set_exception(error)

        self._runtime.is_blocking, self._process = True, os.getpid()
        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        atexit.register(self.close)
        return opened.result()


class _Wrapper:
    """Any async method that a subclass does not name blocks too, without types."""

    def __init__(self, thread: _Thread, inner: Any) -> None:
        self._thread = thread
        self._inner: Any = inner

    def _delegated(self, name: str) -> Any:
        found = getattr(self._inner, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            given = self._thread.wait(lambda: found(*args, **kwargs))
            return BlockingSession(self._thread, given) if isinstance(given, Session) else given

        return call if inspect.iscoroutinefunction(found) else found

    if not TYPE_CHECKING:  # or a misspelt name would pass
        __getattr__ = _delegated


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[_Wrapper, P], T]:
    @functools.wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.wait(lambda: method(self._inner, *args, **kwargs))

    return call


class BlockingSession(_Wrapper, Generic[Output]):
    """A `Session` whose calls block."""

    @property
    def id(self) -> str:
        return str(self._inner.id)

    @property
    def turn(self) -> int | None:
        number: int | None = self._inner.turn
        return number

    info = _blocking(Session.info)
    tree = _blocking(Session.tree)
    children = _blocking(Session.children)
    messages = _blocking(Session.messages)
    requests = _blocking(Session.requests)
    record = _blocking(Session.record)
    diff = _blocking(Session.diff)
    merge = _blocking(Session.merge)
    last_seq = _blocking(Session.last_seq)
    turn_seq = _blocking(Session.turn_seq)
    interactions = _blocking(Session.interactions)
    respond = _blocking(Session.respond)
    resume = _blocking(Session.resume)
    retry = _blocking(Session.retry)
    stop = _blocking(Session.stop)
    close = _blocking(Session.close)
    delete = _blocking(Session.delete)

    def result(self, turn: int | None = None) -> RunResult[Output]:
        session: Session[Output] = self._inner
        return self._thread.wait(lambda: session.result(turn))

    def wait(
        self,
        timeout: float | None = None,
        *,
        turn: int | None = None,
        on_interaction: OnInteraction | None = None,
        attended: bool = False,
        quiet: bool = False,
    ) -> RunResult[Output]:
        session: Session[Output] = self._inner
        return self._thread.wait(
            lambda: session.wait(
                timeout, turn=turn, on_interaction=on_interaction, attended=attended, quiet=quiet
            )
        )

    def send(
        self,
        text: str,
        *,
        images: Sequence[str | Path] = (),
        files: Sequence[FileSource] = (),
        id: str | None = None,
    ) -> Self:
        self._thread.wait(lambda: self._inner.send(text, images=images, files=files, id=id))
        return self

    def fork(
        self,
        step: int,
        *,
        message: str | None = None,
        model: str | None = None,
        target: Target | str | None = None,
        deps: Any = None,
        id: str | None = None,
    ) -> "BlockingSession":
        fork: BlockingSession = self._delegated("fork")(
            step, message=message, model=model, target=target, deps=deps, id=id
        )
        return fork

    def events(self, after: int = 0, *, live: bool = True) -> Generator[TreeEvent, None, None]:
        return self._thread.follow(self._inner.events(after, live=live))


class BlockingRuntime(_Wrapper):
    """What `Runtime.sync` gives. Any thread may call it.

    Without `with`, it opens at its first call and closes when the process ends.
    """

    def __init__(self, runtime: Any) -> None:
        super().__init__(_Thread(runtime), runtime)

    def __enter__(self) -> Self:
        self._thread.is_closed = False
        self._thread.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Suspend the trees that it runs."""
        self._thread.close()

    save = _blocking(AppCalls.save)
    saved = _blocking(AppCalls.saved)
    sessions = _blocking(AppCalls.sessions)
    interactions = _blocking(AppCalls.interactions)
    respond = _blocking(AppCalls.respond)
    compare = _blocking(AppCalls.compare)
    usage = _blocking(AppCalls.usage)
    budgets = _blocking(AppCalls.budgets)
    batches = _blocking(AppCalls.batches)
    forget = _blocking(AppCalls.forget)
    prune = _blocking(AppCalls.prune)
    backup = _blocking(AppCalls.backup)

    def load(self, path: str | Path) -> Definitions:
        runtime: AppCalls = self._inner
        return self._thread.wait(lambda: runtime.load(path))

    def knowledge(self, collection: str, embedding_model: str | None = None) -> Any:
        """A collection whose calls block."""
        found = self._thread.wait(lambda: self._inner.knowledge(collection, embedding_model))
        return _Wrapper(self._thread, found)

    def session(self, id: str, *, user: str | None = None) -> BlockingSession:
        return BlockingSession(self._thread, self._inner.session(id, user=user))

    def start(
        self, target: Target[D, R] | str, task: str, **options: Unpack[StartOptions[D]]
    ) -> BlockingSession[R]:
        session = self._thread.wait(lambda: self._inner.start(target, task, **options))
        return BlockingSession(self._thread, session)

    def run(
        self, target: Target[D, R] | str, task: str, **options: Unpack[RunOptions[D]]
    ) -> RunResult[R]:
        result: RunResult[R] = self._thread.wait(lambda: self._inner.run(target, task, **options))
        return result

    def stream(
        self, target: Target[D, R] | str, task: str, **options: Unpack[RunOptions[D]]
    ) -> Generator[StreamEvent[R], None, None]:
        return self._thread.follow(self._inner.stream(target, task, **options))
