"""The workspace tools that read, write, edit and search files."""

import asyncio
import mimetypes
import os
import re
import sys
import threading
from fnmatch import fnmatchcase
from functools import cache

from pydantic import Field

from retinue.core.attachments import IMAGE_TYPES, Attachment
from retinue.threads import in_thread
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.workspace.boundary import Boundary
from retinue.workspace.folders import Folder
from retinue.workspace.processes import start_process

MAX_FOUND = 500
LINE_CHARACTERS = 500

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
    glob: str = Field("*", description="Only these files, as in *.py.")


@cache
def file_tools() -> dict[str, Tool]:
    tools = (
        built_in("read_file", _Read, _read, idempotent=True, read_only=True),
        built_in("write_file", _Write, _write, effect="edit"),
        built_in("edit_file", _Edit, _edit, effect="edit"),
        built_in("search_files", _Search, _search, idempotent=True, read_only=True),
    )
    return {tool.name: tool for tool in tools}


def shown(folder: Folder, path: str, line: int = 1, count: int = sys.maxsize) -> Output:
    content = folder.read(path)
    if (kind := mimetypes.guess_type(path)[0]) in IMAGE_TYPES:
        return Output("See the image.", (Attachment.of(content, kind),))
    if b"\0" in content:
        raise ToolError(f"{path} is not UTF-8 text.")
    lines = content.splitlines(keepends=True)
    text = b"".join(lines[line - 1 : line - 1 + count]).decode("utf-8-sig", errors="replace")
    if (rest := len(lines) - (line - 1 + count)) > 0:
        text += f"[{rest} more lines, from line {line + count}]"
    return Output(text or f"[Nothing here: the file has {len(lines)} lines]")


def _workspace(ctx: ToolContext) -> Folder:
    Boundary.of(ctx.turn.plan.definitions, ctx.turn.scope).check_unmoved()
    return Folder(ctx.workspace)


async def _read(ctx: ToolContext, arguments: _Read) -> Output:
    folder = _workspace(ctx)
    return await in_thread(lambda: shown(folder, arguments.path, arguments.line, arguments.count))


async def _write(ctx: ToolContext, arguments: _Write) -> Output:
    def write() -> Output:
        with _changing:
            _workspace(ctx).write(arguments.path, arguments.content.encode())
        return Output(f"Wrote {arguments.path}.")

    return await in_thread(write)


async def _edit(ctx: ToolContext, arguments: _Edit) -> Output:
    def edit() -> Output:
        folder, old, new = _workspace(ctx), arguments.old.encode(), arguments.new.encode()
        with _changing:
            content = folder.read(arguments.path)
            if 0 < content.count(b"\r\n") == content.count(b"\n"):  # models write \n regardless
                old, new = (re.sub(rb"\r?\n", b"\r\n", text) for text in (old, new))
            if not (count := content.count(old)):
                raise ToolError(f"That text is not in {arguments.path}. Read it, and copy exactly.")
            if count > 1 and not arguments.replace_all:
                raise ToolError(f"That text occurs {count} times. Give more of it, or replace_all.")
            folder.write(arguments.path, content.replace(old, new))
        return Output(f"Edited {arguments.path} in {count} place{'s' * (count > 1)}.")

    return await in_thread(edit)


async def _search(ctx: ToolContext, arguments: _Search) -> Output:
    globs = {arguments.glob, arguments.glob.replace("**/", "")}

    def listed() -> list[str]:
        return [
            path
            for path in _workspace(ctx).files(arguments.path)
            if any(fnmatchcase(path, glob) or fnmatchcase(path, f"*/{glob}") for glob in globs)
        ]

    found = await in_thread(listed)
    if arguments.pattern and found:
        found = await _grep(ctx, arguments.pattern, found)
    more = [f"[Only the first {MAX_FOUND}. Narrow the search.]"] if len(found) > MAX_FOUND else []
    return Output("\n".join([*found[:MAX_FOUND], *more]) or "Nothing found.")


async def _grep(ctx: ToolContext, pattern: str, paths: list[str]) -> list[str]:
    """In a process, since a slow pattern in `re` could not be stopped."""
    flags = "-HnIsP" if sys.platform == "linux" else "-HnIsE"
    argv, found = ["xargs", "-0", "grep", flags, "-e", pattern, "--"], list[str]()
    boundary = Boundary.of(ctx.turn.plan.definitions, ctx.turn.scope)
    async with start_process(argv, boundary, env={"LC_ALL": "C.UTF-8"}) as process:
        assert process.stdin and process.stdout and process.stderr
        process.stdin.write(b"\0".join(os.fsencode("./-" if p == "-" else p) for p in paths))
        process.stdin.close()
        complaint = asyncio.create_task(process.stderr.read())
        try:
            async for line in process.stdout:
                text = ctx.turn.plan.pool.redact(line.decode(errors="replace"))
                found.append(text[:LINE_CHARACTERS].rstrip("\r\n"))
                if len(found) > MAX_FOUND:
                    return found
            if said := (await complaint).decode(errors="replace").partition("\n")[0]:
                raise ToolError(f"The search failed: {said}")
        finally:
            complaint.cancel()
    return found
