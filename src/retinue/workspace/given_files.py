"""Reading the files that come with a task, once, so that a resumed turn sees the same ones."""

from collections.abc import Sequence

from retinue.core.attachments import Attachment, FileSource, is_url


async def read_files(sources: FileSource | Sequence[FileSource]) -> tuple[Attachment, ...]:
    return tuple([await read_file(source) for source in listed(sources)])


def listed(sources: FileSource | Sequence[FileSource]) -> Sequence[FileSource]:
    return [sources] if isinstance(sources, str) or not isinstance(sources, Sequence) else sources


async def read_file(source: FileSource) -> Attachment:
    """For this process's own code, which may name any path or address."""
    if not is_url(source):
        return Attachment.from_file(source)
    from retinue.workspace.web import download

    return (await download(str(source), None, private=True)).attachment()
