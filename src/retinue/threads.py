"""Blocking calls, off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Run a blocking call on a thread of its own.

    Unlike `asyncio.to_thread`, no small pool makes siblings wait for each other, and a call that
    never returns does not keep the process from exiting.
    """
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(function())
        except (StopIteration, SystemExit) as error:  # neither may pass through the event loop
            result.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return await asyncio.wrap_future(result)


async def call_any(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, which may be async, or else may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await in_thread(lambda: function(*arguments))
    return await result if inspect.isawaitable(result) else result


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with that many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        pass
    return True
