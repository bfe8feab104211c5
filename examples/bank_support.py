"""Typed dependencies, a prompt from the run, a typed answer and a conditional approval.

Run: python examples/bank_support.py
"""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from retinue import Agent, Interaction, RunContext, ToolContext, tool


@dataclass
class Account:
    name: str
    balance: float


class Advice(BaseModel):
    text: str
    block_card: bool
    risk: int = Field(ge=0, le=10)


def customer(ctx: RunContext[Account]) -> str:
    return f"The customer is {ctx.deps.name}."


def balance(ctx: ToolContext[Account]) -> float:
    """The customer's balance."""
    return ctx.deps.balance


@tool(confirm=lambda ctx, arguments: arguments["amount"] > 50)
def refund_fee(ctx: ToolContext[Account], amount: float) -> str:
    """Pay a fee back."""
    ctx.deps.balance += amount
    return f"Refunded {amount:.2f}."


support = Agent(
    "support",
    deps_type=Account,
    output_type=Advice,
    system_prompt=["Help the bank's customer, and rate the risk of what they report.", customer],
    tools=[balance, refund_fee],
)


def ask_manager(asked: Interaction) -> bool:
    return input(f"Allow {asked.tool} with {asked.arguments}? [y/n] ") == "y"


if __name__ == "__main__":
    account = Account("Ada", 123.45)
    for question in ("What is my balance?", "I have lost my card!"):
        advice = support.run_sync(question, deps=account, on_interaction=ask_manager).output
        print(advice.text, "Card blocked." if advice.block_card else "")
