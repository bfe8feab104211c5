"""Tokens, memories and knowledge."""

from typing import Annotated

from msgspec import Meta

from retinue.core import views
from retinue.service.operations.base import Folder, Id, Label, Operation


class CreateToken(Operation[views.NewToken]):
    scopes: list[str]
    name: str = ""
    user: Id | None = None
    """Whom it acts as. By default, itself."""
    expires: float | str | None = None
    """How long it lasts: seconds, or text such as 90s, 15m, 1h or 30d."""


class ListTokens(Operation[list[views.Token]]):
    pass


class RevokeToken(Operation[None]):
    id: Id
    """Its id, or the token itself."""


class ListMemories(Operation[list[views.Memory]]):
    """Newest first, or those that match a query."""

    agent: Id
    user: Id | None = None
    query: str = ""


class ForgetMemories(Operation[int]):
    agent: Id
    ids: list[Id] | None
    """Null forgets all."""
    user: Id | None = None


class MoveMemories(Operation[int]):
    """Give a user what an agent remembers of another, or of runs that had none."""

    agent: Id
    to: Id
    user: Id | None = None


class AddDocuments(Operation[views.Added]):
    collection: Id
    paths: list[Folder]
    embedding_model: Id | None = None


class ListDocuments(Operation[list[views.Source]]):
    collection: Id


class SearchDocuments(Operation[list[views.Passage]]):
    collection: Id
    query: str
    count: Annotated[int, Meta(ge=1, le=1000)] = 5
    embedding_model: Id | None = None


class RemoveDocument(Operation[None]):
    collection: Id
    document: Folder
    """Its name, or its path."""


class StoreGraph(Operation[int]):
    """It answers with the number of entities."""

    name: Id
    content: bytes
    source: Label = "body"
