"""Images reach models as URLs. A file is read once, so that a resumed turn sees the same one."""

import base64
import mimetypes
from pathlib import Path

from retinue.errors import Refused

MAX_IMAGE_BYTES = 20 * 2**20
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def image_url(image: str | Path, workspace: str | None = None) -> str:
    """With a `workspace`, a path must lead to a file inside it."""
    if isinstance(image, str) and image.startswith(("https://", "http://", "data:image/")):
        return image
    try:
        path = Path(workspace or "", image).resolve()
        if workspace is not None and not path.is_relative_to(Path(workspace).resolve()):
            raise Refused(f"the image {image} is outside the workspace.")
        media_type = (
            "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        )
        if media_type not in IMAGE_TYPES:
            raise Refused(f"the image {image} is not a PNG, JPEG, GIF or WebP file.")
        if path.stat().st_size > MAX_IMAGE_BYTES or not path.is_file():
            raise Refused(f"the image {image} is not a file of at most 20 MB.")
        return f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except (OSError, ValueError) as error:
        raise Refused(
            f"cannot read the image {image}: {getattr(error, 'strerror', error)}."
        ) from None
