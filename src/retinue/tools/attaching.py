"""What a delegation's `attach` names: earlier results, the session's own files, URLs and paths.

It gives a parent no way round what it may do itself. A file or a page that it could not have read
with its own tools needs a person's approval.
"""

import mimetypes
from collections.abc import Callable, Sequence
from pathlib import PurePath
from urllib.parse import urlsplit

from retinue.core.attachments import IMAGE_TYPES, Attachment, content_hash, is_url
from retinue.core.events import Message, ToolResult
from retinue.core.interactions import Action, Interaction
from retinue.core.values import to_json
from retinue.errors import Refused
from retinue.host import asking
from retinue.threads import in_thread
from retinue.tools import paging, permissions
from retinue.tools.files import workspace_of
from retinue.tools.tool import ToolContext, ToolError
from retinue.tools.web import web_tools


async def attachments_for(
    ctx: ToolContext, names: Sequence[str], reads_files: Callable[[], bool]
) -> tuple[Attachment, ...]:
    found: list[Attachment] = []
    for name in dict.fromkeys(names):
        if name.startswith("data:image/"):
            found.append(Attachment.from_url(name))
        elif is_url(name):
            found += await _page(ctx, name)
        else:
            found += await _earlier(ctx, name) or [await _file(ctx, name, reads_files)]
    return tuple(found)


async def _earlier(ctx: ToolContext, name: str) -> list[Attachment]:
    """A result by its id, or else a file that the session was given, by its name."""
    turn = ctx.turn
    if whole := await paging.whole_item(turn, name):
        text = whole.text
        if isinstance(whole, Message) and whole.sender:  # whose id a rerun would not repeat
            text = text.replace(f", id {whole.sender}]", "]", 1)
            name = content_hash(text.encode())[:8]
        return [Attachment.of_text(text, f"result {name}"), *whole.attachments]
    items = (each for each in reversed(turn.events) if isinstance(each, Message | ToolResult))
    given = [*(file for item in items for file in item.attachments), *turn.row.spec.attachments]
    return [file for file in given if name and file.name == name][:1]


async def _file(ctx: ToolContext, path: str, reads_files: Callable[[], bool]) -> Attachment:
    action = Action("read_file", f"./{path}" if path.startswith("~") else path, ("read_file",))
    doubt = permissions.doubt_about(ctx.turn.scope, [action])
    try:
        content = await in_thread(lambda: workspace_of(ctx).read(path))
    except Refused as error:
        raise ToolError(
            f'Cannot attach "{path[:200]}". No earlier result has that id, and as a file: {error}'
        ) from None
    claimed = mimetypes.guess_type(path)[0] or ""
    file = Attachment.of(content, claimed if claimed in IMAGE_TYPES else "", PurePath(path).name)
    if doubt or not (file.is_image or reads_files()):
        await _require(ctx, action, "other", doubt)
    return file


async def _page(ctx: ToolContext, url: str) -> list[Attachment]:
    """An image is left to the provider to fetch."""
    action, fetch = Action("web_fetch", url), web_tools()["web_fetch"]
    doubt = permissions.doubt_about(ctx.turn.scope, [action])
    if not doubt and mimetypes.guess_type(urlsplit(url).path)[0] in IMAGE_TYPES:
        return [Attachment.from_url(url)]
    await _require(ctx, action, "web", doubt)
    page = await fetch.call(ctx, fetch.parse(to_json({"url": url})))
    return list(page.attachments) or [Attachment.of_text(page.text, url)]


async def _require(
    ctx: ToolContext, action: Action, effect: permissions.Effect, doubt: str
) -> None:
    turn = ctx.turn
    if doubt or not permissions.is_free(turn.scope, [action], effect):
        arguments = {"url" if effect == "web" else "path": action.subject}
        draft = Interaction("approval", doubt, action.tool, arguments, call_id=ctx.call_id)
        asked = permissions.approval(turn.scope, draft, [action])
        answer = await asking.ask(
            turn, f"{ctx.call_id} {content_hash(action.subject.encode())}", asked
        )
        if not answer.approved:
            raise ToolError(
                f"Denied, so {action.subject} was not attached. {answer.comment}".strip()
            )
