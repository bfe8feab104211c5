"""Reading what a person types without blocking the tree."""

import asyncio
import sys
import threading
from typing import Any

from retinue.cli.output import describe_interaction, say
from retinue.core.interactions import Answer, Interaction, Question
from retinue.errors import Refused
from retinue.tree.interactions import to_answer, valid_values


class Keyboard:
    """Lines of standard input. One that waits for a line can be cancelled, and loses none."""

    def __init__(self) -> None:
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()
        self._reader: threading.Thread | None = None

    async def line(self) -> str | None:
        """The next line, or None at the end of input."""
        if not self._reader:
            loop = asyncio.get_running_loop()
            self._reader = threading.Thread(target=self._read, args=(loop,), daemon=True)
            self._reader.start()
        if (line := await self._lines.get()) is None:
            self._lines.put_nowait(None)
        return line

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Unbuffered, because a thread blocked in a buffered read breaks the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
            while not loop.is_closed():
                data = stream.readline()
                line = data.decode(errors="replace").rstrip("\r\n") if data else None
                if not loop.is_closed():
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
                if not data:
                    return

    async def ask(self, interaction: Interaction, by: str) -> Answer:
        """Raises `EOFError` if the input ends first."""
        say(describe_interaction(interaction))
        if interaction.kind == "form":
            values = {
                question.id: await self._value(question) for question in interaction.questions
            }
            return Answer(True, values=values, by=by)
        while True:
            choices = "y/n, or e to edit" if interaction.parameters else "y/n"
            reply = (await self._prompt(f"Approve? [{choices}] ")).lower()
            if reply in ("e", "edit"):
                edit = {
                    "decision": "approve",
                    "arguments": await self._prompt("Arguments (JSON): "),
                }
                try:
                    return to_answer(interaction, edit, by)
                except Refused as error:
                    say(str(error))
            if reply in ("y", "yes", "n", "no"):
                return Answer(reply[0] == "y", by=by)

    async def _value(self, question: Question) -> Any:
        many = question.type == "multiselect"
        while True:
            text = await self._prompt(f"{question.label}{' (with commas)' if many else ''}: ")
            split = many and text and text not in question.options
            value = [part.strip() for part in text.split(",")] if split else text
            try:
                valid_values((question,), {question.id: value})
            except Refused as error:
                say(str(error))
            else:
                return value

    async def _prompt(self, text: str) -> str:
        say(text, end="")
        if (line := await self.line()) is None:
            raise EOFError
        return line.strip()
