"""`ctx`: all that a workflow does durably."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, overload

from typing_extensions import TypeVar

from retinue.core.attachments import Attachment, File, FileSource, is_url
from retinue.core.events import StepEnded
from retinue.core.interactions import Answer, Interaction, Question
from retinue.core.outcomes import Outcome, Usage
from retinue.core.records import Overrides, TurnRow
from retinue.core.results import RunResult, TurnFailed
from retinue.core.values import single_line, storable, to_json
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.checks import check
from retinue.definitions.program import Program
from retinue.engines.output_types import Declared, output_type, returned_by, typed
from retinue.engines.workflow import values
from retinue.engines.workflow.calling import UNREAD, Calls, outcome_of
from retinue.engines.workflow.inputs import Inputs
from retinue.engines.workflow.replay import Replay
from retinue.engines.workflow.stepping import Steps
from retinue.engines.workflow.steps import AskedStep
from retinue.errors import Refused, RetinueError
from retinue.host import delegating
from retinue.journal.transaction import Transaction
from retinue.threads import in_thread
from retinue.tree.requests import Start
from retinue.tree.summaries import ended_result
from retinue.workspace.given_files import listed

T = TypeVar("T")
R = TypeVar("R")
Context = str | Path | File


Deps = TypeVar("Deps", default=Any)
Output = TypeVar("Output", default=Any, covariant=True)


class WorkflowContext(Generic[Deps]):
    def __init__(
        self, replay: Replay, steps: Steps, own: Program, deps: Deps, globals: Mapping[str, Any]
    ) -> None:
        turn = replay.turn
        self._replay, self._plan, self._own = replay, turn.plan, own
        self._calls, self._steps = Calls(replay), steps
        self.session_id, self.user, self.deps = turn.session.id, turn.user, deps
        given = turn.row.spec.attachments
        self.images = tuple(each.as_url() for each in given if each.is_image)
        self.files = tuple(
            File(each.content, each.media_type, each.name) for each in given if not each.is_image
        )
        """What the workflow's own task came with."""
        self._globals = globals
        self._called: dict[tuple[str, ...], Program] = {}

    def run(
        self,
        target: Declared[Output] | str,
        task: str,
        *,
        key: str | None = None,
        conversation: str | None = None,
        images: Sequence[str | Path] = (),
        files: Sequence[FileSource] = (),
        title: str = "",
    ) -> Coroutine[Any, Any, Output]:
        """Run a child and return its output, typed if it has an `output_type`.

        Any outcome but `result` raises `TurnFailed`. A replay finds the call by `key`, or else by
        its target, task, images and files. Calls that name one `conversation` go to one child,
        which remembers the earlier ones.
        """
        attachments = (*map(Attachment.read, images), *map(_read_or_named, listed(files)))
        request = self._request(target, task, key, attachments, conversation)
        request.title = title
        return self._run(request)

    async def _run(self, request: Start) -> Any:
        child = await self._calls.call(request)
        if (outcome := outcome_of(child)).kind != "result":
            raise TurnFailed(self._result(request, child, child.usage), request.target)
        return self._typed(request, outcome)

    async def map(
        self,
        target: Declared[Output] | str,
        tasks: Iterable[str],
        *,
        concurrency: int | None = None,
        context: Context | Sequence[Context] = (),
        batch: bool = False,
    ) -> list[RunResult[Output]]:
        """Run many tasks, and return each item's outcome in order. A failure ends only its item.

        It raises `TurnFailed` if every item failed. At most `concurrency` items are under way at
        once, by default the fan-out cap. `context` is text, or files as a `Path` or a `File`, that
        every item is given ahead of its task. With `batch`, their model requests go through the
        provider's batch API.
        """
        if isinstance(tasks, str):
            raise TypeError("ctx.map takes a list of tasks. For one task, use ctx.run.")
        if concurrency is not None and concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        shared, turn = _context_files(context), self._replay.turn
        requests = [self._request(target, task, None, shared) for task in tasks]
        for request in requests if batch else ():
            request.overrides = Overrides(batch=True)
        if batch and requests and not requests[0].program:  # one with a program is checked anyway
            delegating.preflight(
                turn, self._plan.definitions.target(requests[0].target), requests[0].overrides
            )
        width = concurrency or turn.scope.fanout_for(batched=batch or turn.scope.batch)

        async def attempt(request: Start) -> TurnRow | RunResult:
            try:
                return await self._calls.call(request)
            except Refused as error:
                if request.task.strip() and error.code != Refused.code:
                    raise  # the target's fault, and so every item's
                return RunResult("", 0, "failed", "", str(error), Usage())

        def usages(tx: Transaction) -> list[Usage]:
            return [
                tx.turns.usage_caused_by(e) if isinstance(e, TurnRow) else e.usage for e in ended
            ]

        if not requests:
            return []
        order = self._replay.order
        order.add_batch(request.key or "" for request in requests)
        with turn.activity.blocked:
            ended = await in_batches(attempt, requests, width)
        with self._replay.entered():
            async with order.held(f"batch {requests[0].key}"):
                used = await turn.read(usages)
        results = [
            self._result(request, each, usage) if isinstance(each, TurnRow) else each
            for request, each, usage in zip(requests, ended, used, strict=True)
        ]
        if not any(each.outcome == "result" for each in results):
            raise TurnFailed(results[0], f"each of {len(results)} calls to {requests[0].target}")
        return results

    @overload
    def ask(
        self, prompt: str, *, options: Sequence[str] = ..., key: str | None = ...
    ) -> Coroutine[Any, Any, str]: ...
    @overload
    def ask(
        self, prompt: str, *, questions: Sequence[Question], key: str | None = ...
    ) -> Coroutine[Any, Any, dict[str, str | list[str]]]: ...
    def ask(
        self,
        prompt: str,
        *,
        options: Sequence[str] = (),
        questions: Sequence[Question] = (),
        key: str | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Wait for a person's text, their choice among `options`, or their answers to a form.

        If they decline, it raises `Refused`.
        """
        if isinstance(options, str):
            raise TypeError('options= takes a list, as in ["yes", "no"].')
        single = Question("answer", prompt, "select" if options else "text", tuple(options))
        form = Interaction(
            "form", prompt if questions else "", questions=tuple(questions or [single])
        )

        async def values_of(answering: Awaitable[Answer]) -> Any:
            if not (answer := await answering).approved:
                raise Refused(
                    f"the question was declined. {answer.comment}".strip(), code="DECLINED"
                )
            return answer.values if questions else answer.values[single.id]

        return values_of(self._answer(form, key))

    def confirm(self, prompt: str, *, key: str | None = None) -> Coroutine[Any, Any, bool]:
        """Wait for a person to approve or deny."""

        async def verdict(answering: Awaitable[Answer]) -> bool:
            return (await answering).approved

        return verdict(self._answer(Interaction("approval", prompt), key))

    def _answer(self, draft: Interaction, key: str | None) -> Awaitable[Answer]:
        draft.prompt = self._plan.redact(storable(draft.prompt))
        return self._steps.ask(
            self._replay.key("ask", to_json(draft) if key is None else str(key)), draft
        )

    @overload
    def step(
        self,
        function: Callable[..., Awaitable[T]],
        /,
        *args: Any,
        key: str | None = ...,
        **kwargs: Any,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, function: Callable[..., T], /, *args: Any, key: str | None = ..., **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...
    def step(
        self, function: Callable[..., Any], /, *args: Any, key: str | None = None, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        """Call a function, sync or async, and store what it returns or raises for any replay.

        A replay finds the step by `key`, or else by all that it depends on.
        """
        if not callable(function):
            if inspect.iscoroutine(function):
                function.close()
            raise TypeError("ctx.step takes a function and its arguments: ctx.step(fetch, url).")
        call = partial(function, *args, **kwargs)
        inputs, replay = Inputs(call, self, self._globals), self._replay
        is_async = inspect.iscoroutinefunction(call.func)

        async def perform() -> values.Stored:
            value = call() if is_async else await in_thread(call)
            value = await value if inspect.isawaitable(value) else value
            return values.dump_value(value, inputs.name, returned_by(call.func))

        async def value_of(ending: Awaitable[StepEnded]) -> Any:
            return values.load_value(await ending, returned_by(call.func))

        try:
            if key is None:
                digests = inputs.digests()
                new_key = replay.key("step", inputs.name, *digests.values())
                asked = AskedStep(inputs.name, call, digests, new_key, None, inputs, is_async)
            else:
                asked = AskedStep(
                    inputs.name, call, {}, replay.key("step", str(key)), str(key), inputs, is_async
                )
            return value_of(self._steps.step(asked, perform))
        except RetinueError as error:  # which must not pass for a failure of the step
            replay.end(error)
            raise

    def _request(
        self,
        target: Declared | str,
        task: str,
        key: str | None,
        images: tuple[Attachment, ...] = (),
        conversation: str | None = None,
    ) -> Start:
        if not isinstance(task, str):
            raise TypeError(f"the task must be text, not {type(task).__name__}.")
        if isinstance(target, str):
            name, program = target, None
        elif hasattr(target, "program"):
            name, own = target.name, target.program
            program = self._plan.once(own, lambda: self._joined(own))
        else:
            raise TypeError(f"{target!r} is not an agent, orchestration, workflow or name.")
        parts = (name, task, *(each.hash or each.url for each in images))
        if conversation is not None:
            parts += ("conversation", conversation)
        if key is None and not isinstance(target, str):
            self._require_same_target(parts, target.program)
        request = Start(task=task, target=name, program=program, attachments=images)
        request.key = self._replay.key("call", *(parts if key is None else [str(key)]))
        request.replayed = "continue"
        agent = (program or self._plan).definitions.find(AgentDefinition, name)
        if conversation is not None:
            request.conversation = f"{name} {single_line(conversation)}"
        elif agent and agent.lifecycle == "persistent":
            request.conversation = name
        self._calls.expect(request)
        return request

    def _require_same_target(self, call: tuple[str, ...], program: Program) -> None:
        """Calls that look the same are told apart only by their order, which a retry may change."""
        first = self._called.setdefault(call, program)
        if first is not program and not first.is_like(program):
            error = RetinueError(
                f'two different things named "{call[0]}" are given the same task, so a replay '
                "could mix them up. Name each call, as in ctx.run(..., key=customer_id)."
            )
            self._replay.end(error)
            raise error

    def _joined(self, program: Program) -> Program:
        """An object may name what came with the workflow, such as a model in its file."""
        check(program.definitions, self._plan.definitions)
        return program.over(self._own)

    def _result(self, request: Start, child: TurnRow, usage: Usage) -> RunResult:
        outcome = outcome_of(child)
        result = ended_result(child, outcome, usage)
        if outcome.kind == "result":
            result.output = self._typed(request, outcome)
        return result

    def _typed(self, request: Start, outcome: Outcome) -> Any:
        def declared() -> Any:
            known = request.program.definitions if request.program else self._plan.definitions
            return output_type(known, known.target(request.target), outcome.agent, load)

        def load(path: str, folder: str | None) -> Any:
            code = request.program.code if request.program else {}
            return code.get(path) or self._plan.object(path, folder)

        key = ("output", request.program, request.target, outcome.agent)
        return typed(outcome.output, self._plan.once(key, declared))


def _context_files(context: Context | Sequence[Context]) -> tuple[Attachment, ...]:
    """Text becomes a file too, so that the store keeps one copy for all items."""
    parts: Sequence[Any] = context if isinstance(context, list | tuple) else [context]
    if not all(isinstance(part, str | Path | File) for part in parts):
        raise TypeError("context= takes text, a Path or a File, or a list of these.")
    return tuple(
        Attachment.of_text(part, "context") if isinstance(part, str) else Attachment.from_file(part)
        for part in parts
        if part
    )


def _read_or_named(source: FileSource) -> Attachment:
    """An address is downloaded only if the call turns out to be new."""
    return (
        Attachment(UNREAD, url=storable(str(source)))
        if is_url(source)
        else Attachment.from_file(source)
    )


async def in_batches(
    function: Callable[[T], Awaitable[R]], items: Sequence[T], concurrency: int
) -> list[R]:
    """Apply `function` to each item, starting the next only when one has ended."""
    pending, results = iter(enumerate(items)), dict[int, R]()

    async def work() -> None:
        for position, item in pending:
            results[position] = await function(item)

    workers = [asyncio.create_task(work()) for _ in items[:concurrency]]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[position] for position in range(len(items))]
