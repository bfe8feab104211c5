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
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, Unpack

from typing_extensions import TypeVar

from retinue.core.attachments import FileSource
from retinue.core.results import RunResult
from retinue.definitions.bundle import Definitions
from retinue.errors import StoreError
from retinue.host.waiter import OnInteraction
from retinue.library.declaration import Target
from retinue.library.events import StreamEvent, TreeEvent
from retinue.library.loops import Stepper, blocking_wait
from retinue.library.options import RunOptions, StartOptions
from retinue.library.runtime import Runtime
from retinue.library.session import Session

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D", default=Any)
R = TypeVar("R", default=Any)
Output = TypeVar("Output", default=Any, covariant=True)


class _Thread:
    """The loop of an open runtime. It starts on first use, and so after a server has forked."""

    def __init__(self, runtime: Runtime) -> None:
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


class _Wrapper(Protocol):
    _thread: _Thread
    _inner: Any


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[_Wrapper, P], T]:
    @functools.wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.wait(lambda: method(self._inner, *args, **kwargs))

    return call


class BlockingSession(Generic[Output]):
    """A `Session` whose calls block."""

    def __init__(self, thread: _Thread, session: Session[Output]) -> None:
        self._thread = thread
        self._inner: Any = session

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

    def events(self, after: int = 0, *, live: bool = True) -> Generator[TreeEvent, None, None]:
        return self._thread.follow(self._inner.events(after, live=live))


class BlockingRuntime:
    """What `Runtime.sync` gives. Any thread may call it.

    Without `with`, it opens at its first call and closes when the process ends.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._thread = _Thread(runtime)
        self._inner: Any = runtime

    def __enter__(self) -> Self:
        self._thread.is_closed = False
        self._thread.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Suspend the trees that it runs."""
        self._thread.close()

    save = _blocking(Runtime.save)
    saved = _blocking(Runtime.saved)
    sessions = _blocking(Runtime.sessions)
    interactions = _blocking(Runtime.interactions)
    respond = _blocking(Runtime.respond)
    forget = _blocking(Runtime.forget)
    prune = _blocking(Runtime.prune)
    backup = _blocking(Runtime.backup)

    def load(self, path: str | Path) -> Definitions:
        runtime: Runtime = self._inner
        return self._thread.wait(lambda: runtime.load(path))

    def knowledge(self, collection: str, embedding_model: str | None = None) -> Any:
        """A collection whose calls block."""
        found = self._thread.wait(lambda: self._inner.knowledge(collection, embedding_model))
        return _BlockingObject(self._thread, found)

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
        runtime: Runtime = self._inner
        return self._thread.wait(lambda: runtime.run(target, task, **options))

    def stream(
        self, target: Target[D, R] | str, task: str, **options: Unpack[RunOptions[D]]
    ) -> Generator[StreamEvent[R], None, None]:
        return self._thread.follow(self._inner.stream(target, task, **options))


class _BlockingObject:
    def __init__(self, thread: _Thread, inner: Any) -> None:
        self._thread, self._inner = thread, inner

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if not inspect.iscoroutinefunction(found):
            return found
        return lambda *args, **kwargs: self._thread.wait(lambda: found(*args, **kwargs))
