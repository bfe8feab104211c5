"""What a form sent."""

from base64 import b64encode
from dataclasses import dataclass, field

from starlette.requests import Request

from retinue.core.attachments import IMAGE_TYPES, MAX_ATTACHMENT_BYTES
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

    def images(self) -> list[str]:
        for each in self.uploads:
            if each.media_type not in IMAGE_TYPES or len(each.content) > MAX_ATTACHMENT_BYTES:
                raise Refused(f"{each.name} is not a PNG, JPEG, GIF or WebP of at most 20 MB.")
        return [f"data:{u.media_type};base64,{b64encode(u.content).decode()}" for u in self.uploads]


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
