"""A chat that streams, reloads its history, and finishes a reply that a restart cut off.

Run: uvicorn --app-dir examples/chat app:app
It has no sign-in: whoever has the cookie is that user.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Cookie, FastAPI
from fastapi.responses import FileResponse, StreamingResponse

from retinue import Agent, Runtime, TextDelta, TurnFailed

assistant = Agent("assistant", system_prompt="Be brief and friendly.")
runtime = Runtime(definitions=[assistant])

User = Annotated[str, Cookie()]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with runtime:  # resumes the turns that were under way
        yield


app = FastAPI(lifespan=lifespan)


async def chat_of(user: str) -> str | None:
    chats = await runtime.sessions(user=user, limit=1)
    return chats[0].id if chats else None


@app.get("/")
def page(user: Annotated[str | None, Cookie()] = None) -> FileResponse:
    response = FileResponse(Path(__file__).with_name("index.html"))
    response.set_cookie("user", user or secrets.token_hex(16), httponly=True, samesite="strict")
    return response


@app.get("/messages")
async def history(user: User) -> list[dict[str, str]]:
    if not (chat := await chat_of(user)):
        return []
    session = runtime.session(chat, user=user)
    await session.wait(timeout=60)  # for a reply that is still being written
    return [{"role": each.role, "text": each.text} for each in await session.messages()]


@app.post("/messages")
async def send(
    user: User, text: Annotated[str, Body(embed=True, pattern=r"\S")]
) -> StreamingResponse:
    async def reply() -> AsyncIterator[str]:
        try:
            async for event in runtime.stream(
                assistant, text, user=user, session=await chat_of(user)
            ):
                if isinstance(event, TextDelta):
                    yield event.text
        except TurnFailed as failure:
            yield f"\n[No answer: {failure.result.outcome}]"

    return StreamingResponse(reply(), media_type="text/plain")
