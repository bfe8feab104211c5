"""Reading the files that come with a task, once, so that a resumed turn sees the same ones."""

from collections.abc import Sequence

from retinue.core.attachments import Attachment, FileSource, is_url


async def read_files(sources: FileSource | Sequence[FileSource]) -> tuple[Attachment, ...]:
    """For this process's own user, who may name any path or address."""
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    return tuple([await _read(source) for source in sources])


async def _read(source: FileSource) -> Attachment:
    if not is_url(source):
        return Attachment.from_file(source)
    from retinue.workspace.web import download

    return (await download(str(source), None, private=True)).attachment()
