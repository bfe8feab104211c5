"""`web_search`, which the model's provider carries out, and `web_fetch`."""

from contextlib import suppress
from functools import cache, partial
from urllib.parse import urljoin

from pydantic import Field

from retinue.core.attachments import TEXT
from retinue.core.events import Charged, Message, Reply
from retinue.core.interactions import Action
from retinue.core.records import Scope
from retinue.definitions.agents import AgentDefinition
from retinue.definitions.models import OBJECT_PREFIX
from retinue.errors import DefinitionError
from retinue.host.plan import Plan
from retinue.host.sending import send
from retinue.models.files import as_text
from retinue.models.protocol import Model, ModelError, Request
from retinue.models.providers import PROVIDERS
from retinue.models.stand_ins import models_of
from retinue.threads import in_thread
from retinue.tools.permissions import doubt_about
from retinue.tools.tool import Arguments, Output, Tool, ToolContext, ToolError, built_in
from retinue.workspace.web import Page, download

_SEARCHER = "Search the web for this. Report what you find, with dates and figures, and cite it."
_NO_SEARCH = (
    "web_search, and no model whose provider hosts a search. Add an MCP server that searches in "
    "its place, or a model of one of "
) + ", ".join(f"{prefix}:" for prefix, each in PROVIDERS.items() if each.search)
SEARCH_REQUESTS = 5
"""The most for one search, which Anthropic may pause."""
_MARKUP = ("text/html", "application/xhtml+xml")


class _Search(Arguments):
    """Search the web. Gives the findings and their sources."""

    query: str = Field(min_length=1)


class _Fetch(Arguments):
    """Read a web page, PDF or image."""

    url: str


@cache
def web_tools() -> dict[str, Tool]:
    return {
        "web_search": built_in("web_search", _Search, _search, idempotent=True, read_only=True),
        "web_fetch": built_in(
            "web_fetch",
            _Fetch,
            _fetch,
            idempotent=True,
            read_only=True,
            effect="web",
            actions=lambda given: [Action("web_fetch", given.url)],
        ),
    }


def check_search(plan: Plan, agent: AgentDefinition, scope: Scope) -> None:
    """A scripted model passes, so that a test can run an agent that has the tool."""
    names = models_of(agent, scope.model)
    is_scripted = any((name or "").startswith(OBJECT_PREFIX) for name in names)
    if not is_scripted and not _searcher(plan, agent, scope):
        raise DefinitionError(f'"{agent.name}" has {_NO_SEARCH}')


def _searcher(plan: Plan, agent: AgentDefinition, scope: Scope) -> Model | None:
    for name in models_of(agent, scope.model):
        model = plan.model(name, scope.vaults)
        provider = PROVIDERS.get(model.name.partition(":")[0])
        if provider and provider.search:
            return model
    return None


async def _search(ctx: ToolContext, arguments: _Search) -> Output:
    """A request of its own, since some models cannot search beside tools or a typed answer."""
    turn, replies = ctx.turn, list[Reply]()
    assert turn.target.agent
    if not (model := _searcher(turn.plan, turn.target.agent, turn.scope)):
        raise ToolError(f"This agent has {_NO_SEARCH}")
    for _ in range(SEARCH_REQUESTS):
        request = Request(_SEARCHER, [Message(arguments.query), *replies], search=True)
        try:
            replies.append(await send(turn, model, request, may_batch=False))
        except ModelError as error:
            raise ToolError(f"The search failed. {error}") from None
        turn.record(Charged.for_reply(replies[-1]))
        if not replies[-1].paused:
            break
    found = [reply.text for reply in replies if reply.text]
    if replies[-1].paused or replies[-1].truncated:
        found.append("[The search was broken off before it had finished.]")
    return Output("\n\n".join(found) or "Nothing found.")


async def _fetch(ctx: ToolContext, arguments: _Fetch) -> Output:
    def check(url: str) -> None:
        doubt_about(ctx.turn.scope, [Action("web_fetch", url)])

    page = await download(arguments.url, ctx.turn.scope.network, check=check)
    return await in_thread(partial(_output, page))


def _output(page: Page) -> Output:
    if page.media_type in _MARKUP:
        return Output(_markdown(page) or "The page has no text.")
    if page.charset and page.media_type.startswith("text/"):
        return Output(page.content.decode(page.charset, errors="replace"))
    file = page.attachment()
    if file.is_image:
        return Output("See the image.", (file,))
    return Output(page.content.decode("utf-8-sig") if file.media_type == TEXT else as_text(file))


def _markdown(page: Page) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(page.content, "lxml", from_encoding=page.charset)
    for unseen in soup(["script", "style", "svg", "template", "img"]):
        unseen.decompose()
    for link in soup.select("a[href]"):
        with suppress(ValueError):
            link["href"] = urljoin(str(page.url), str(link["href"]))
    return str(MarkdownConverter(heading_style="ATX").convert_soup(soup)).strip()
