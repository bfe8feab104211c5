"""Putting a session's requests together again from its events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from retinue.core.events import Aside, Edited, Event, Item, Reply, Span
from retinue.core.prompts import ModelSpec, StoredPrompt
from retinue.definitions.models import ModelSettings
from retinue.engines.loop.history import History
from retinue.journal.transaction import Transaction
from retinue.models.protocol import Request


@dataclass(slots=True)
class SentRequest:
    number: int
    """Among those of its session, from 1."""
    place: int
    """Of the event that holds its reply."""
    event: Reply | Aside
    prompt: StoredPrompt | None
    """None if format 1 stored the reply."""
    items: Sequence[Item]
    is_exact: bool

    @property
    def reply(self) -> Reply:
        return self.event.reply if isinstance(self.event, Aside) else self.event


def reply_of_request(event: Event) -> Reply | None:
    """None also for a reply that no model was asked for, such as one that middleware made."""
    if isinstance(event, Aside):
        return event.reply
    if isinstance(event, Reply) and (event.prompt or (event.model and not event.history)):
        return event
    return None


def read_prompts(tx: Transaction, events: Iterable[Event]) -> dict[str, StoredPrompt]:
    hashes = dict.fromkeys(reply.prompt for reply in map(reply_of_request, events) if reply)
    return {h: msgspec.json.decode(tx.blobs.read(h), type=StoredPrompt) for h in hashes if h}


def sent_requests(
    events: Sequence[Event], prompts: Mapping[str, StoredPrompt]
) -> Iterator[SentRequest]:
    """`events` are all of one session's, from its start."""
    before: list[Event] = []
    histories: dict[int | None, History] = {}
    edits: dict[str, Edited] = {}
    previous: Sequence[Item] = ()
    number = 0
    for place, event in enumerate(events):
        if isinstance(event, Edited):
            edits[event.reply_id] = event
        elif isinstance(event, Reply | Aside) and (reply := reply_of_request(event)):
            prompt, number = prompts.get(reply.prompt), number + 1
            window = prompt.window if prompt else None
            if window not in histories:
                histories[window] = History(before, window)
            history = histories[window]
            items = [*(prompt.preset if prompt else ()), *history.items()]
            if edited := edits.pop(reply.id, None):
                items = _apply(edited, items, previous)
            is_exact = prompt is not None and reply.history in ("", history.digest())
            yield SentRequest(number, place, event, prompt, items, is_exact)
            previous = items
        before.append(event)


def as_request(prompt: StoredPrompt, items: Sequence[Item]) -> Request:
    return Request(
        prompt.system,
        items,
        prompt.tools,
        ModelSettings.parse(prompt.settings),
        prompt.may_call,
        prompt.output_schema,
        first_step=prompt.forces_call,
        varying=prompt.varying,
    )


def models_tried(prompt: StoredPrompt, reply: Reply) -> tuple[ModelSpec, ...]:
    """Up to the one that replied."""
    names = [model.name for model in prompt.models]
    return prompt.models[: names.index(reply.model) + 1 if reply.model in names else 1]


def _apply(edited: Edited, history: Sequence[Item], previous: Sequence[Item]) -> list[Item]:
    items: list[Item] = []
    for edit in edited.items:
        if isinstance(edit, Span):
            items += (previous if edit.previous else history)[edit.start : edit.end]
        else:
            items.append(edit)
    return items
