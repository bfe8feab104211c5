"""Markdown from a model, a tool or a user, as HTML that runs nothing and fetches nothing."""

import re
from collections.abc import Sequence
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

INLINE_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,")

_parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
_parser.enable(["table", "strikethrough"])


def _image(_: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """Loading a remote image would tell its host whatever the model put in the address."""
    source, text = str(tokens[index].attrs["src"]), tokens[index].content
    if INLINE_IMAGE.match(source):
        return Markup('<img src="{}" alt="{}">').format(source, text)
    return Markup('<a href="{}">Image: {}</a>').format(source, text or source)


def _attribute(tag: str, name: str, value: str) -> str | None:
    if name == "src":
        return value if INLINE_IMAGE.match(value) else None
    return None if name == "href" and value.lower().startswith("data:") else value


_parser.add_render_rule("image", _image)
_cleaner = nh3.Cleaner(
    attributes={"a": {"href", "title"}, "img": {"src", "alt"}, "ol": {"start"}},
    attribute_filter=_attribute,
    url_schemes={"http", "https", "mailto", "data"},
    set_tag_attribute_values={"a": {"target": "_blank"}},
)


def markdown(text: str) -> Markup:
    return Markup(_cleaner.clean(_parser.render(text)))
