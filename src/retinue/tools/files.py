"""The workspace tools that read, write, edit and search files."""

import mimetypes
import sys
import threading
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pydantic import Field

from retinue.core.attachments import IMAGE_TYPES, Attachment
from retinue.core.interactions import Action, Preview
from retinue.errors import Refused
from retinue.host.turn import Turn
from retinue.threads import in_thread
from retinue.tools.editing import edited, encoding_of, legible, rewritten
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.workspace.boundary import Boundary
from retinue.workspace.folders import Folder

_changing = threading.Lock()
"""Parallel sessions share a workspace, and an edit must not undo another."""


class _Read(Arguments):
    """Read a text file or an image in the workspace."""

    path: str
    line: int = Field(1, ge=1, description="The first line to read.")
    count: int = Field(2000, ge=1, description="How many lines.")


class _Write(Arguments):
    """Create or replace a file in the workspace."""

    path: str
    content: str


class _Edit(Arguments):
    """Replace exact text in a file. It must occur once, unless replace_all is set."""

    path: str
    old: str = Field(min_length=1)
    new: str
    replace_all: bool = False


class _Search(Arguments):
    """Find the lines that match a regular expression or, with no pattern, list files."""

    pattern: str = ""
    path: str = "."
    glob: str = Field("*", description="Only these files, as in *.{py,md}.")


class _List(Arguments):
    """List the files in the workspace."""

    path: str = "."
    glob: str = Field("*", description="Only these files, as in *.{py,md}.")


@cache
def file_tools() -> dict[str, Tool]:
    def reading(name: str, arguments: type[Arguments], call: Any) -> Tool:
        actions = partial(_actions, "read_file", name)
        return built_in(name, arguments, call, idempotent=True, read_only=True, actions=actions)

    def changing(name: str, arguments: type[Arguments], call: Any) -> Tool:
        actions = partial(_actions, "edit_file", "write_file")
        return built_in(name, arguments, call, effect="edit", actions=actions, preview=_preview)

    tools = (
        reading("read_file", _Read, _read),
        changing("write_file", _Write, _write),
        changing("edit_file", _Edit, _edit),
        reading("search_files", _Search, _search),
        reading("list_files", _List, _list),
    )
    return {tool.name: tool for tool in tools}


def _actions(family: str, name: str, arguments: Any) -> list[Action]:
    """These tools take a leading ~ as a name like any other."""
    path = arguments.path
    return [Action(family, f"./{path}" if path.startswith("~") else path, (name,))]


async def _preview(turn: Turn, arguments: _Write | _Edit) -> Preview:
    from retinue.tools.previews import diff_of

    def change(before: bytes) -> bytes:
        if isinstance(arguments, _Write):
            return rewritten(before, arguments.content)
        return edited(before, arguments.old, arguments.new, everywhere=arguments.replace_all)[0]

    folder = Folder(turn.scope.workspace)
    return Preview(await in_thread(lambda: diff_of(folder, arguments.path, change)))


def shown(folder: Folder, path: str, line: int = 1, count: int = sys.maxsize) -> Output:
    content = folder.read(path)
    if (kind := mimetypes.guess_type(path)[0]) in IMAGE_TYPES:
        return Output("See the image.", (Attachment.of(content, kind),))
    if (encoding := encoding_of(content)) != "utf-8":
        content = content.decode(encoding, errors="replace").encode()
    if b"\0" in content:
        raise ToolError(f"{path} is not UTF-8 text.")
    lines = content.splitlines(keepends=True)
    text = legible(b"".join(lines[line - 1 : line - 1 + count]))
    if (rest := len(lines) - (line - 1 + count)) > 0:
        text += f"[{rest} more lines, from line {line + count}]"
    return Output(text or f"[Nothing here: the file has {len(lines)} lines]")


def workspace_of(ctx: ToolContext) -> Folder:
    Boundary.of(ctx.turn.plan.definitions, ctx.turn.scope).check_unmoved()
    return Folder(ctx.workspace)


async def _read(ctx: ToolContext, arguments: _Read) -> Output:
    folder = workspace_of(ctx)
    return await in_thread(lambda: shown(folder, arguments.path, arguments.line, arguments.count))


async def _write(ctx: ToolContext, arguments: _Write) -> Output:
    def write() -> Output:
        folder, before = workspace_of(ctx), b""
        with _changing:
            with suppress(Refused):  # there is none to keep the form of
                before = folder.read(arguments.path)
            folder.write(arguments.path, rewritten(before, arguments.content))
        return Output(f"Wrote {arguments.path}.")

    return await in_thread(write)


async def _edit(ctx: ToolContext, arguments: _Edit) -> Output:
    def edit() -> Output:
        folder, old, new = workspace_of(ctx), arguments.old, arguments.new
        with _changing:
            content = folder.read(arguments.path)
            content, count = edited(content, old, new, everywhere=arguments.replace_all)
            folder.write(arguments.path, content)
        return Output(f"Edited {arguments.path} in {count} place{'s' * (count > 1)}.")

    return await in_thread(edit)


async def _search(ctx: ToolContext, arguments: _Search) -> Output:
    def run() -> Output:
        from retinue.tools.searching import search

        folder, redact = workspace_of(ctx), ctx.turn.plan.redact
        if deny := ctx.turn.scope.deny:
            from retinue.tree.rules import unreadable

            folder.is_hidden = unreadable(deny, folder.root)
        return Output(search(folder, arguments.path, arguments.glob, arguments.pattern, redact))

    return await in_thread(run)


async def _list(ctx: ToolContext, arguments: _List) -> Output:
    return await _search(ctx, _Search(path=arguments.path, glob=arguments.glob))
