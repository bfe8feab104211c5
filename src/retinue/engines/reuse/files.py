"""A recording as a YAML file: what a reviewer needs to read, and nothing secret."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.core.events import Aside, Call, Edited, Reply, StepEnded, ToolResult
from retinue.core.recordings import Made, RecordedEvent, RecordedSession, RecordedTurn, Recording
from retinue.engines.loop.sent_requests import reply_of_request, sent_requests
from retinue.engines.reuse.earlier import Earlier
from retinue.engines.reuse.file_text import from_text, to_text
from retinue.engines.reuse.meaning import Scrub
from retinue.engines.reuse.programs import SECRET_PART
from retinue.engines.reuse.secrets import scrubbed
from retinue.errors import DefinitionError, Refused
from retinue.journal.secrets import unseal

FORMAT = 1

_HEADING = "# A Retinue recording. Replay it with: reuse=retinue.testing.Recording(FILE)\n"


def read_recording(text: bytes | str, source: str) -> Recording:
    data = from_text(text, source)
    format = data.pop("recording", None) if isinstance(data, dict) else None
    if format != FORMAT:
        cause = "it is no recording" if format is None else f"it has format {format}, not {FORMAT}"
        raise DefinitionError(f'{source}: {cause}. Make one with "retinue record ID FILE".')
    try:
        recording = msgspec.convert(data, Recording)
        if not recording.sessions or not Earlier(recording).root.tasks:
            raise ValueError("it has no turn.")
        _require_prompts(recording)
    except (msgspec.MsgspecError, LookupError, ValueError) as error:
        cause = str(error).replace("$.", "") if isinstance(error, ValueError) else repr(error)
        raise DefinitionError(f"{source}: the recording is damaged: {cause}") from None
    return recording


def _require_prompts(recording: Recording) -> None:
    for session in recording.sessions:
        for reply in filter(None, map(reply_of_request, session.history())):
            if reply.prompt not in recording.prompts:
                raise ValueError(f'a prompt of "{session.target}" is missing. Was it cut short?')


class Writer:
    def __init__(self, scrub: Scrub, *, withheld: bool) -> None:
        """With `withheld`, it also writes what middleware kept from being stored in clear."""
        self._scrub, self._withheld = scrub, withheld
        self._names: dict[str, str] = {}
        self._uses = Counter[str]()
        self._changed = 0
        self.requests = 0

    def text_of(self, recording: Recording) -> str:
        sessions = [self._session(each, recording) for each in recording.sessions]
        prompts = {name: recording.prompts[hash] for hash, name in self._names.items()}
        data = msgspec.to_builtins(replace(recording, sessions=sessions, prompts=prompts, files={}))
        files = {hash: self._file(content) for hash, content in recording.files.items()}
        data = {"recording": FORMAT, **_without_zeros(scrubbed(data, self._scrub))}
        return _HEADING + to_text(data | ({"files": msgspec.to_builtins(files)} if files else {}))

    def warnings(self) -> list[str]:
        if not self._changed:
            return []
        return [
            f"Middleware changed or held back {self._changed} replies or results. The file has "
            "them as it left them, so a replay gives it other input. To keep the originals, record "
            "with the option withheld."
        ]

    def _session(self, session: RecordedSession, recording: Recording) -> RecordedSession:
        for sent in sent_requests(session.history(), recording.prompts):
            if not sent.is_exact:
                raise Refused(f"request {sent.number} of {session.id} cannot be rebuilt exactly.")
            self.requests += 1
            if sent.reply.prompt not in self._names:
                self._uses[session.target] += 1
                count = self._uses[session.target]
                self._names[sent.reply.prompt] = session.target + (f" {count}" if count > 1 else "")
        return replace(session, turns=list(map(self._turn, session.turns)))

    def _turn(self, turn: RecordedTurn) -> RecordedTurn:
        finals = {event.id: event for event in turn.events if isinstance(event, Reply)}
        sealed = (e for e in turn.events if isinstance(e, ToolResult) and e.sealed)
        program = turn.program
        if program:
            uses = {name: d for name, d in program.uses.items() if not name.endswith(SECRET_PART)}
            program = replace(program, uses=uses)
        return replace(
            turn,
            events=[self._event(event, finals) for event in turn.events],
            answers={
                id: {tool: replace(answer, by="recording") for tool, answer in given.items()}
                for id, given in turn.answers.items()
            },
            made={result.call_id: self._made(result) for result in sealed},
            program=program,
        )

    def _event(self, event: RecordedEvent, finals: dict[str, Reply]) -> Any:
        match event:
            case Reply():
                return self._reply(event)
            case ToolResult():
                return replace(event, seconds=0, reused=False, sealed=None)
            case Aside():
                reply = self._original(event, finals) if event.sealed else event.reply
                return replace(event, reply=self._reply(reply), sealed=None)
            case Edited():
                items = (self._reply(i) if isinstance(i, Reply) else i for i in event.items)
                return replace(event, items=tuple(items))
            case StepEnded():
                return replace(event, sealed=None, reused="", position=0)
        return event

    def _reply(self, reply: Reply) -> Reply:
        """Without times, the provider's ids and its signatures."""
        calls = tuple(
            Call(each.id, each.name, each.arguments, None, each.fault) for each in reply.calls
        )
        return Reply(
            reply.id,
            reply.text,
            calls,
            model=reply.model if reply.prompt else "",
            usage=reply.usage,
            truncated=reply.truncated,
            paused=reply.paused,
            prompt=self._names.get(reply.prompt, ""),
            context_tokens=reply.context_tokens,
        )

    def _original(self, aside: Aside, finals: dict[str, Reply]) -> Reply:
        given = msgspec.json.decode(unseal(aside.sealed or ""), type=Reply)
        final = finals.get(given.id, aside.reply)
        if self._withheld or (given.text in final.text and given.calls == final.calls):
            return given
        self._changed += 1
        return replace(given, text=final.text, calls=final.calls)

    def _made(self, final: ToolResult) -> list[Made]:
        made = msgspec.json.decode(unseal(final.sealed or ""), type=list[Made])
        for each in () if self._withheld else made:
            each.arguments = None
            if each.result and each.result.text not in final.text:
                self._changed += 1
                each.result = self._event(final, {})
        return made

    def _file(self, content: bytes) -> bytes:
        with suppress(UnicodeDecodeError):
            return self._scrub(content.decode()).encode()
        return content


def _without_zeros(value: Any, name: str = "") -> Any:
    """A usage has all its counts, where other values leave out their defaults."""
    if isinstance(value, dict):
        kept = (
            pair for pair in value.items() if pair[1] or name != "usage" or "requests" not in value
        )
        return {key: _without_zeros(item, key) for key, item in kept}
    return [_without_zeros(item) for item in value] if isinstance(value, list) else value
