"""Choosing what to leave out of a history: old attachments, and what a provider rejects.

It stays in the journal. The model sees a note in its place.
"""

from collections.abc import Iterator, Sequence

from retinue.core.events import Item, Message, Reply, SetAside
from retinue.engines.loop.history import attachments_of, tokens_of

MOST_ATTACHMENTS = 20
MOST_ATTACHMENT_BYTES = 16 * 2**20
"""Past either, the oldest go until half is left, so that the cached prefix changes rarely."""
TRIED_ALONE = 8


def old_attachments(items: Sequence[Item]) -> SetAside | None:
    """Only those that the model has already been shown."""
    unseen = _since_last_reply(items)
    count = size = 0
    old = []
    for back, item in enumerate(reversed(items), 1):
        if attachments := attachments_of(item):
            count += len(attachments)
            size += sum(each.size for each in attachments)
            if back > unseen and (count > MOST_ATTACHMENTS / 2 or size > MOST_ATTACHMENT_BYTES / 2):
                old.append(back)
    if not old or (count <= MOST_ATTACHMENTS and size <= MOST_ATTACHMENT_BYTES):
        return None
    return SetAside("it was shown earlier, and is left out to keep the request small.", tuple(old))


def too_long(items: Sequence[Item], spared: Sequence[Item], window: int) -> SetAside | None:
    """Input of earlier turns that never got a reply, since it is more than the model takes."""
    unseen = enumerate(reversed(items[len(items) - _since_last_reply(items) :]), 1)
    backs = tuple(
        back for back, item in unseen if tokens_of(item) > window and _may_go(item, spared)
    )
    return SetAside("it is too long for the model.", whole=backs) if backs else None


def blame(spared: Sequence[Item], size: int) -> str:
    """For the end of an error: the task's files, if they are most of a request that is too long."""
    files = [each for item in spared for each in attachments_of(item)]
    tokens = sum(each.tokens for each in files)
    if tokens < size / 2:
        return ""
    largest = max(files, key=lambda each: each.tokens)
    others = f" and {len(files) - 1} more" if len(files) > 1 else ""
    return (
        f" About {tokens:,} tokens of the request are {largest.label}{others}. Attach less, give "
        "the agent read_file or knowledge to read it in parts, or choose a model that takes more."
    )


def suspects(items: Sequence[Item], spared: Sequence[Item], cause: str) -> Iterator[SetAside]:
    """What to try a rejected request without, the least first.

    A provider does not say which item it means. `spared` is what the turn is to answer: an answer
    without it would be a wrong one.
    """
    backs = [back for back, item in enumerate(reversed(items), 1) if _may_go(item, spared)]
    unseen = _since_last_reply(items)
    new = tuple(back for back in backs if back <= unseen)
    attached = tuple(back for back in backs if attachments_of(items[-back]))
    choices: list[tuple[tuple[int, ...], tuple[int, ...]]] = [
        *(((back,), ()) for back in attached[:TRIED_ALONE]),
        (attached, ()),
        *(((), (back,)) for back in new[:TRIED_ALONE]),
        (attached, new),
        (attached, (*new, unseen + 1) if unseen < len(items) else new),
    ]
    for attachments, whole in dict.fromkeys(choices):
        if attachments or whole:
            yield SetAside("the provider rejected it.", attachments, whole, cause[:300])


def _may_go(item: Item, spared: Sequence[Item]) -> bool:
    """The runtime's messages stay, since one of them may be the summary of all that came before."""
    return item not in spared and not (isinstance(item, Message) and item.source == "runtime")


def _since_last_reply(items: Sequence[Item]) -> int:
    replies = (back for back, item in enumerate(reversed(items)) if isinstance(item, Reply))
    return next(replies, len(items))
