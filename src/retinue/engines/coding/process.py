"""Running a client's program once, from its first input until it has answered."""

import asyncio
import os
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from signal import SIGKILL

from retinue.core.events import Message
from retinue.core.outcomes import Outcome
from retinue.engines.coding import team
from retinue.engines.coding.client import Client
from retinue.engines.coding.history import History
from retinue.engines.coding.mirrors import VANISHED
from retinue.engines.coding.wire import RpcError
from retinue.errors import RetinueError
from retinue.models.files import as_text
from retinue.threads import in_thread
from retinue.tree import inbox
from retinue.tree.budgets import LimitReached
from retinue.workspace.processes import start_process

START_SECONDS = 120
RETURNING_SECONDS = 2
STDERR_CHARACTERS = 2000


async def converse(client: Client, history: History, excused: float) -> Outcome:
    """`excused` is how much of the turn's time so far does not count toward its limit."""
    setup, (arguments, env) = client.setup, client.command()
    argv = [*setup.command, *arguments]
    async with (
        _team_served(client),
        start_process(argv, setup.boundary, **setup.extras(env)) as process,
    ):
        assert process.stdin and process.stdout
        client.peer = client.dialect(process.stdout, process.stdin, client)
        try:
            client.spawn(_listen(client, process))
            talk = _Talk(client, history)
            beside = [
                client.spawn(work)
                for work in (talk.run(), _keep_time(client, excused), _await_return(client))
            ]
            while not client.ending:
                await client.changed.wait()
                client.changed.clear()
                talk.note_progress()
            for task in beside:
                task.cancel()
            if isinstance(client.ending, Outcome):
                await _part(client, process)
                talk.note_progress(done=client.ending.kind == "result")
        finally:
            await _wind_up(client)
    if isinstance(client.ending, BaseException):
        raise client.ending
    return client.ending


async def attend(client: Client, prompt: str) -> int:
    """Give this process's terminal to the program until it exits, and return its exit code."""
    setup, (arguments, env) = client.setup, client.terminal_command(prompt)
    extras = setup.extras(env)
    extras["terminal"] = True
    argv = [*setup.command, *arguments]
    async with (
        _team_served(client),
        start_process(
            argv, setup.boundary, stdin=None, stdout=None, stderr=None, **extras
        ) as process,
    ):
        return await process.wait()


class _Talk:
    """Gives the program the session's input, and notes how much of it has been heard."""

    def __init__(self, client: Client, history: History) -> None:
        self._client, self._history = client, history
        self._said = self._first = 0

    async def run(self) -> None:
        client, turn = self._client, self._client.turn
        try:
            async with asyncio.timeout(START_SECONDS):
                await client.open()
        except TimeoutError:
            raise RetinueError(f"{client.title} did not start in {START_SECONDS} s.") from None
        self._first = len(self._history.messages)
        await self._say(self._history.unheard)
        while client.steers:
            await turn.mail.wait()
            turn.mail.clear()
            # Reports stay in the inbox, for a call that waits for them or until after the answer.
            reading = turn.write(lambda tx: inbox.drain(tx, turn.session, outcomes=False))
            reading.add_done_callback(self._add)
            if messages := await asyncio.shield(reading):
                try:
                    await self._say(messages)
                except RpcError:  # it has just answered, so they wait for its next start
                    return

    def note_progress(self, *, done: bool = False) -> None:
        client = self._client
        if client.has_replied or done:
            self._history.note(client.conversation, self._said if done else self._first, done)

    def _add(self, reading: "asyncio.Future[list[Message]]") -> None:
        if not reading.exception():
            self._client.turn.events += reading.result()

    async def _say(self, messages: Sequence[Message]) -> None:
        count = len(self._history.messages)
        attachments = [each for message in messages for each in message.attachments]
        await self._client.turn.load(attachments)
        texts = [message.text for message in messages]
        texts += [
            await in_thread(partial(as_text, each)) for each in attachments if not each.is_image
        ]
        await self._client.say("\n\n".join(texts), [each for each in attachments if each.is_image])
        self._said = count


@asynccontextmanager
async def _team_served(client: Client) -> AsyncIterator[None]:
    setup = client.setup
    async with AsyncExitStack() as stack:
        if setup.team:
            server = team.serving(setup.team_socket, setup.team, client.caller)
            await stack.enter_async_context(server)
        yield


async def _listen(client: Client, process: Process) -> None:
    complaint = client.spawn(_keep_stderr(process, (said := [""]).append))
    await client.peer.listen()
    code = await process.wait()
    await asyncio.wait([complaint])
    how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
    error = f"{client.title} {how} before it answered. {said[-1]}".strip()
    client.finish(Outcome("hangup" if client.has_replied or code < 0 else "failed", error=error))


async def _keep_stderr(process: Process, keep: Callable[[str], None]) -> None:
    assert process.stderr
    tail = b""
    while data := await process.stderr.read(2**16):
        tail = (tail + data)[-STDERR_CHARACTERS:]
    keep(tail.decode(errors="replace"))


async def _keep_time(client: Client, excused: float) -> None:
    turn = client.turn
    if limit := turn.scope.turn_seconds:
        while (left := limit + excused - turn.activity.seconds) > 0:
            await asyncio.sleep(max(left, 0.1))
        raise LimitReached(f"the turn_seconds limit of {limit:g} was reached.")


async def _await_return(client: Client) -> None:
    """After `retinue session return`, let the command end, and then pay for nothing more."""
    access = client.setup.access
    await access.has_returned.wait()
    with suppress(TimeoutError):
        async with asyncio.timeout(RETURNING_SECONDS):
            while client.main.calls:
                await asyncio.sleep(0.005)
    assert access.returned
    client.finish(access.returned)


async def _part(client: Client, process: Process) -> None:
    assert process.stdin
    if not client.parting_seconds:
        return
    if client.setup.access.returned and process.returncode is None:
        with suppress(TimeoutError, RpcError):
            await asyncio.wait_for(client.stop(client.main), RETURNING_SECONDS)
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), client.parting_seconds)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.kill(process.pid, SIGKILL)  # asked again, it would only linger again
        with suppress(TimeoutError):  # its pipes close when it has really gone
            await asyncio.wait_for(process.wait(), RETURNING_SECONDS)


async def _wind_up(client: Client) -> None:
    turn = client.turn
    goes_on = client.ending and not turn.goes_on_later
    try:
        if goes_on:
            for mirror in client.subagents.values():
                mirror.end(VANISHED)
            if client.followers:
                await asyncio.wait(client.followers)
    finally:
        if unfinished := [task for task in client.tasks if task.cancel()]:
            await asyncio.wait(unfinished)
        client.main.rest(True)
        turn.mail.set()
