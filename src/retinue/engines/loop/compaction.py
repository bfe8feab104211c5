"""Replacing the older part of a history with a summary, never between a call and its result.

The model that writes the summary is shown all that it replaces, in parts if need be.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence

from retinue.core.attachments import Attachment
from retinue.core.events import Event, Item, Message, Reply, ToolResult, TurnStarted, Withdrawn
from retinue.engines.loop.history import attachments_of, tokens_of
from retinue.models.protocol import ContextOverflow, ModelError, Rejected
from retinue.tools import paging

_WHAT_TO_KEEP = (
    "Keep the goal, constraints, facts found, ids, decisions, and what remains to be done. "
    "Be brief."
)
INSTRUCTIONS = (
    f"Summarize this transcript of your own work so that you can go on without it. {_WHAT_TO_KEEP}"
)
"""The system prompt of a request that holds one part."""
REQUEST = (
    "Summarize this conversation now, so that you can go on without it. Call no tool, and do not "
    f"go on with the task. {_WHAT_TO_KEEP}"
)
"""Added to the conversation itself, which the provider has cached."""
SMALLEST_PART_TOKENS = 200

Ask = Callable[[Message], Awaitable[Reply]]


def split(items: list[Item], instructions: Sequence[Item], window: int) -> int:
    """How many items to summarize, or 0 if there is nothing but the turn's own instructions.

    The latest stay as they are, as far as they fit in a third of the window.
    """
    others = (i for i, item in enumerate(items) if item not in instructions)
    first = next(others, None)
    if first is None:
        return 0
    cut, kept = len(items), 0
    for position in range(len(items) - 1, first, -1):
        kept += tokens_of(items[position])
        if kept > window // 3:
            break
        if not isinstance(items[position], ToolResult):
            cut = position
    return cut


def turns_back(events: list[Event], kept: int) -> int:
    """How many turns before the running one the first of the last `kept` items is."""
    turns = 0
    for event in reversed(events):
        if not kept:
            break
        kept += isinstance(event, Withdrawn) - isinstance(event, Item)
        turns += isinstance(event, TurnStarted)
    return turns


def is_summary(reply: Reply) -> bool:
    return bool(reply.text.strip()) and not reply.calls and not reply.truncated


async def summarize_in_parts(items: Sequence[Item], window: int, ask: Ask) -> str:
    """Summaries that are too long together are summarized again, for as long as that helps."""
    lines = [Message(_line(item), attachments_of(item)) for item in items]
    summary = await _summarize(lines, window // 2, ask)
    while paging.size(summary) // 4 > window // 3:
        shorter = await _summarize([Message(summary)], window // 2, ask)
        if len(shorter) > len(summary) * 0.9:
            break
        summary = shorter
    return summary


def opening(summary: str, *, has_skills: bool) -> str:
    """What the model reads in place of the summarized items."""
    skills = "\n\n[A skill that you loaded is no longer shown. Call use_skill for it again.]"
    return f"[Summary of the conversation so far]\n{summary}{skills if has_skills else ''}"


async def _summarize(lines: list[Message], room: int, ask: Ask) -> str:
    """A part that is too much for the model is divided further."""
    summaries = []
    for part in _parts(lines, room):
        joined = Message("\n\n".join(line.text for line in part), _attachments(part))
        half = tokens_of(joined) // 2
        try:
            reply = await ask(joined)
        except ContextOverflow:
            if half < SMALLEST_PART_TOKENS or len(joined.attachments) == len(part) == 1:
                raise
            summaries.append(await _summarize(part, half, ask))
            continue
        except Rejected:
            summaries.append(await _around_rejected(part, room, ask))
            continue
        if is_summary(reply):
            summaries.append(reply.text)
        elif reply.truncated and half >= SMALLEST_PART_TOKENS and not joined.attachments:
            summaries.append(await _summarize(part, half, ask))
        else:
            raise ModelError(
                "the history must be shortened, and the model gave no whole summary. Go on with "
                "another model, or a higher max_tokens."
            )
    return "\n\n".join(summaries)


async def _around_rejected(part: list[Message], room: int, ask: Ask) -> str:
    """Only a line that the provider rejects by itself is left out."""
    if len(part) > 1:
        halves = part[: len(part) // 2], part[len(part) // 2 :]
        return "\n\n".join([await _summarize(half, room, ask) for half in halves])
    if part[0].attachments:
        return await _summarize([Message(part[0].text)], room, ask)
    await ask(Message("user: Hello."))  # which raises if the fault is not in the line
    return "[Something here is left out, since the provider rejected it.]"


def _parts(lines: list[Message], room: int) -> Iterator[list[Message]]:
    part: list[Message] = []
    size = 0
    for line in (piece for whole in lines for piece in _pieces(whole, room * 4)):
        if part and size + tokens_of(line) > room:
            yield part
            part, size = [], 0
        part.append(line)
        size += tokens_of(line)
    yield part


def _pieces(line: Message, most_bytes: int) -> Iterator[Message]:
    """A long line is divided at a line break, or else at a space."""
    text, start = line.text, 0
    while True:
        piece = paging.head(text[start : start + most_bytes], most_bytes)
        if start + len(piece) == len(text):
            yield Message(piece, line.attachments)
            return
        middle = len(piece) // 2
        end = piece.rfind("\n", middle) + 1 or piece.rfind(" ", middle) + 1 or len(piece)
        yield Message(piece[:end])
        start += end


def _attachments(part: list[Message]) -> tuple[Attachment, ...]:
    return tuple(each for line in part for each in line.attachments)


def _line(item: Item) -> str:
    if isinstance(item, Message):
        return f"{item.source}: {item.text}"
    if isinstance(item, ToolResult):
        return f"result of {item.tool} (id {item.call_id}): {item.text}"
    calls = "".join(f"\ncalled {call.name}({call.arguments})" for call in item.calls)
    return f"you: {item.text}{calls}"
