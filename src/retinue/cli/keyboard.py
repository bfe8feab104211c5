"""Reading what a person types without blocking the tree."""

import asyncio
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from retinue.cli.output import describe_interaction, one_line, say
from retinue.core.interactions import Interaction, Question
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

    async def ask(self, interaction: Interaction) -> dict[str, Any]:
        """An answer as `Respond` takes it. Raises `EOFError` if the input ends first."""
        await self._present(describe_interaction(interaction))
        if interaction.kind == "approval":
            return await self._decision(interaction)
        questions = interaction.questions
        return {
            "answers": [{"question_id": q.id, "value": await self._value(q)} for q in questions]
        }

    @contextmanager
    def above(self, unfinished: str = "") -> Iterator[None]:
        """What is printed inside does not run into what is being typed."""
        yield

    async def _present(self, question: str) -> None:
        say(question)

    async def _decision(self, asked: Interaction) -> dict[str, Any]:
        choices = ["y: yes", "n [REASON]: no"]
        choices += [f"a: always allow {one_line(', '.join(asked.always), 200)}"] * bool(
            asked.always
        )
        choices += ["e: edit"] * bool(asked.parameters)
        say(f"  {'   '.join(choices)}")
        while True:
            line = await self._prompt("Approve? ")
            word, _, rest = line.partition(" ")
            word = word.lower().rstrip(",:.!")
            if word in ("n", "no"):  # "no" may be part of the reason, as in "no need"
                reason = line if word == "no" and rest else rest.strip()
                return {"decision": "reject", "comment": reason}
            if word in ("y", "yes") and not rest:
                return {"decision": "approve"}
            if word in ("a", "always") and asked.always and not rest:
                return {"decision": "approve", "always": True}
            if word in ("e", "edit") and asked.parameters:
                arguments = json.dumps(asked.arguments, ensure_ascii=False)
                edit = {
                    "decision": "approve",
                    "arguments": await self._prompt("Arguments (JSON): ", arguments),
                }
                try:
                    to_answer(asked, edit, "")
                    return edit
                except Refused as error:
                    say(str(error))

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

    async def _prompt(self, text: str, start: str = "") -> str:
        """`start` is what the person gets to edit, where they can."""
        say(text, end="")
        if (line := await self.line()) is None:
            raise EOFError
        return line.strip()
