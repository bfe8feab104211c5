"""Fitting attachments to a model: an image within its limits, and a file's text where need be."""

import io
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from retinue.core.attachments import PDF, Attachment
from retinue.core.events import Item, Message, Reply, ToolResult
from retinue.errors import Refused, install_command
from retinue.models.caching import SharedPart
from retinue.models.families import Family
from retinue.models.protocol import ModelError
from retinue.models.providers import Provider
from retinue.threads import in_thread

MAX_IMAGE_BYTES = 3_000_000
"""The lowest of the providers' limits is 4 MB, after base64."""


async def fit_files(
    items: Sequence[Item], family: Family, provider: Provider | None, model: str
) -> Sequence[Item]:
    """What the model cannot take is an error in the newest message, and a note anywhere else."""
    places = [n for n, item in enumerate(items) if not isinstance(item, Reply) and item.attachments]
    if not places:
        return items
    fitted = list(items)
    for place in places:
        item = items[place]
        assert isinstance(item, Message | ToolResult)
        is_newest = place + isinstance(item, SharedPart) == len(items) - 1
        texts, kept = [item.text] if item.text else [], []
        for each in item.attachments:
            if model not in each.forms:
                each.forms[model] = await in_thread(partial(_form, each, family, provider))
            form = each.forms[model]
            if isinstance(form, Attachment):
                kept.append(form)
            elif isinstance(form, str):
                texts.append(form)
            elif is_newest and isinstance(item, Message):
                raise ModelError(f"{model} cannot take {each.label}: {form}")
            else:
                texts.append(f"[{each.label} is left out: {form}]")
        if names := [each.name for each in kept if each.media_type == PDF and each.name]:
            texts.append(f"[The PDFs, in order: {', '.join(names)}]")  # few formats carry a name
        if isinstance(item, SharedPart) and not texts:
            texts.append("[Attached]")
        fitted[place] = replace(item, text="\n\n".join(texts), attachments=tuple(kept))
    return fitted


def _form(
    each: Attachment, family: Family, provider: Provider | None
) -> Attachment | str | Refused:
    try:
        if each.media_type == PDF and provider and provider.pdfs and family.pdfs:
            return each
        if not each.is_image:
            return as_text(each)
        if not (provider and family.images):
            raise Refused("this model reads only text.")
        if each.url and not provider.image_urls:
            raise Refused("this provider fetches no images. Attach it as a file.")
        return each if each.url else _fitted_image(each, provider.image_types, family.image_side)
    except Refused as error:
        return error


def as_text(each: Attachment) -> str:
    text = _pdf_text(each.content) if each.media_type == PDF else each.content.decode("utf-8-sig")
    return f"[Start of {each.label}]\n{text}\n[End of {each.label}]"


def _pdf_text(content: bytes) -> str:
    try:
        from pdfminer.high_level import extract_text
    except ImportError:
        raise Refused(
            f"reading a PDF's text needs an extra: {install_command('documents')}"
        ) from None
    try:
        text = extract_text(io.BytesIO(content)).strip()
    except Exception as error:
        raise Refused(f"the PDF cannot be read: {str(error) or type(error).__name__}") from None
    if not text:
        raise Refused("the PDF has no text. A scan needs a model that reads PDFs.")
    return text


def _fitted_image(each: Attachment, types: Sequence[str], side: int) -> Attachment:
    from PIL import Image, ImageOps, UnidentifiedImageError

    is_taken = each.media_type in types and each.size <= MAX_IMAGE_BYTES
    try:
        with Image.open(io.BytesIO(each.content)) as opened:
            if is_taken and max(opened.size) <= side:
                return each
            opened.thumbnail((side, side))
            image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        if is_taken and isinstance(error, UnidentifiedImageError):
            return each  # the provider may know a variant that Pillow does not
        raise Refused(f"the image cannot be read: {error}") from None
    on_white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(on_white, image.convert("RGBA")).convert("RGB")
    format = "jpeg" if each.media_type == "image/jpeg" else "png"
    while True:
        image.save(saved := io.BytesIO(), format, quality=85)
        if saved.tell() <= MAX_IMAGE_BYTES:
            return Attachment.of(saved.getvalue(), f"image/{format}", each.name)
        if format == "jpeg":
            image = image.resize((image.width * 3 // 4 or 1, image.height * 3 // 4 or 1))
        format = "jpeg"
