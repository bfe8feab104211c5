"""The limits that a definition or a run may set, and budgets across runs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from retinue.definitions.base import Definition, Fields

Count = Annotated[int, Field(ge=0, le=10**15)]
Positive = Annotated[int, Field(gt=0, le=10**15)]
Seconds = Annotated[float, Field(gt=0, le=10**9)]


class Limits(Fields):
    """Caps on a run. A root may raise them; below it they can only narrow."""

    depth: Count | None = Field(default=None, description="Levels below the root. Default 5.")
    fanout: Positive | None = Field(
        default=None, description="Live children of one parent. Default 16."
    )
    sessions: Positive | None = Field(
        default=None,
        description="Sessions that models and programs may start in a tree. Default 200.",
    )
    tokens: Count | None = Field(
        default=None,
        description="For one outside input and all that it causes. Default 20 million.",
    )
    usd: Annotated[float, Field(ge=0)] | None = Field(
        default=None, description="As tokens, in money. Setting it lifts the default on tokens."
    )
    steps: Positive | None = Field(default=None, description="Model calls in one turn. Default 50.")
    turn_seconds: Seconds | None = Field(default=None, description="Working time of one turn.")
    step_seconds: Seconds | None = Field(
        default=None, description="One model call or tool call. Default 600."
    )
    context_tokens: Positive | None = Field(
        default=None, description="Size of one request. Default: the model's, when known."
    )

    def over(self, other: "Limits | None") -> "Limits":
        """These limits, with the unset ones taken from `other`."""
        return other.model_copy(update=self.given()) if other else self

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if value is not None}


class BudgetDefinition(Definition):
    """A cap on what all of an app's runs, or each user's, spend in a day or a month of UTC."""

    per: Literal["user", "app"]
    period: Literal["day", "month"]
    usd: Annotated[float, Field(ge=0)] | None = None
    tokens: Count | None = None

    @model_validator(mode="after")
    def _caps_something(self) -> Self:
        if self.usd is None and self.tokens is None:
            raise ValueError('a budget needs "usd" or "tokens".')
        return self
