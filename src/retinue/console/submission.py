"""What a form sent."""

from dataclasses import dataclass, field

from starlette.requests import Request

from retinue.core.attachments import Attachment
from retinue.errors import Refused
from retinue.server.gate import MAX_BODY_BYTES

MAX_FIELDS = 20_000

Typed = dict[str, list[str]]
"""The text of a form's controls, by name."""


@dataclass
class Upload:
    name: str
    media_type: str | None
    content: bytes


@dataclass
class Submission:
    typed: Typed = field(default_factory=dict)
    uploads: list[Upload] = field(default_factory=list)

    def __getitem__(self, name: str) -> str:
        return self.typed.get(name, [""])[0]

    @property
    def once(self) -> str | None:
        """The script sends the same one until it has had an answer, so a repeat does nothing."""
        return self["once"][:100] or None

    def files(self) -> list[str]:
        return [
            Attachment.of(u.content, u.media_type or "", u.name).as_named_url()
            for u in self.uploads
        ]


async def submitted(request: Request) -> Submission:
    found = Submission()
    async with request.form(max_fields=MAX_FIELDS, max_part_size=MAX_BODY_BYTES) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                if "\0" in value:
                    raise Refused(f'"{name}" holds a NUL character. Remove it.')
                found.typed.setdefault(name, []).append(value.replace("\r\n", "\n"))
            elif value.filename:
                found.uploads.append(Upload(value.filename, value.content_type, await value.read()))
    return found
