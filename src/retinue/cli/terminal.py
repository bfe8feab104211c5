"""A keyboard at a terminal: line editing, history and pastes, through prompt_toolkit."""

import asyncio
import os
import signal
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.shortcuts import CompleteStyle

from retinue.cli.keyboard import Keyboard
from retinue.cli.output import coloured, plain

QUIET_SECONDS = 0.5
"""A question takes an answer only after it has been on the screen this long with no key pressed."""


class Terminal(Keyboard):
    def __init__(self, commands: Sequence[str] = ()) -> None:
        super().__init__()
        self.history = InMemoryHistory()
        self._unfinished = self._draft = ""
        # The real stream, since a live display may have put a stand-in in its place.
        assert sys.__stderr__
        output = Vt100_Output.from_pty(sys.__stderr__, term=os.environ.get("TERM"))
        output.enable_cpr = False
        common: dict[str, Any] = {"output": output, "enable_suspend": True, "key_bindings": _keys()}
        self._answers: PromptSession[str] = PromptSession(erase_when_done=True, **common)
        self._messages: PromptSession[str] = PromptSession(
            self._message_prompt,
            history=self.history,
            completer=WordCompleter(list(commands), sentence=True),
            complete_style=CompleteStyle.READLINE_LIKE,
            erase_when_done=True,
            **common,
        )

    async def line(self) -> str | None:
        """If it is cancelled, what was typed so far comes back at the next call."""
        draft, self._draft = self._draft, ""
        try:
            text = await _read(self._messages, None, draft)
        except EOFError:
            return None
        except asyncio.CancelledError:
            self._draft = self._messages.default_buffer.text
            raise
        _echo(f"> {text}")
        return text

    @contextmanager
    def above(self, unfinished: str = "") -> Iterator[None]:
        """`unfinished` is the start of a line, shown above the prompt until it is whole."""
        self._unfinished = plain(unfinished)
        running = [each.app for each in (self._messages, self._answers) if each.app.is_running]
        for app in running:
            app.renderer.erase()
        try:
            yield
        finally:
            for app in running:
                app.invalidate()

    def _message_prompt(self) -> str:
        return f"{self._unfinished.expandtabs()}\n> " if self._unfinished else "> "

    async def _present(self, question: str) -> None:
        """Whatever was typed before the person could have read it is dropped."""
        print(coloured(plain(question), "    "), file=sys.__stderr__, flush=True)
        keys = self._answers.input
        with keys.raw_mode():
            termios.tcflush(keys.fileno(), termios.TCIFLUSH)
            while True:
                await asyncio.sleep(QUIET_SECONDS)
                pressed = keys.read_keys() + keys.flush_keys()
                if any(each.key == Keys.ControlC for each in pressed):
                    signal.raise_signal(signal.SIGINT)
                if not pressed:
                    break
        clear_typeahead(keys)

    async def _prompt(self, text: str, start: str = "") -> str:
        answer = await _read(self._answers, plain(text), start)
        _echo(text + answer)
        return answer.strip()


async def _read(session: PromptSession[str], message: str | None, start: str) -> str:
    return await session.prompt_async(
        message, default=start, handle_sigint=False, set_exception_handler=False
    )


def _echo(line: str) -> None:
    print(plain(line), file=sys.__stderr__, flush=True)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("c-c")
    def interrupt(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset()
        else:
            signal.raise_signal(signal.SIGINT)

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys
