"""An airline's desk. A triage agent hands the customer to a specialist, who can hand them back.

Run: python examples/customer_service.py
"""

import asyncio
from dataclasses import dataclass, field

from retinue import Agent, Finished, HandedOff, Runtime, ToolContext, ToolError

FAQ = {
    "bags": "One cabin bag of up to 10 kg is included.",
    "wifi": "Every flight has free wifi.",
}


@dataclass
class Bookings:
    seats: dict[str, str] = field(default_factory=lambda: {"K7Q2": "31B"})


def look_up(topic: str) -> str:
    """The airline's policy on a topic: bags or wifi."""
    return FAQ.get(topic, "There is no policy on that.")


def change_seat(ctx: ToolContext[Bookings], booking: str, seat: str) -> str:
    """Move a passenger to another seat."""
    if booking not in ctx.deps.seats:
        raise ToolError("There is no such booking. Ask for the code again.")
    ctx.deps.seats[booking] = seat
    return f"{booking} now has seat {seat}."


faq = Agent(
    "faq",
    description="Answers questions about policies.",
    system_prompt="Answer only from look_up. Hand anything else back to triage.",
    tools=[look_up],
    handoffs=["triage"],
)
seats = Agent(
    "seats",
    description="Changes seats.",
    system_prompt="Ask for the booking code and the seat. Hand anything else back to triage.",
    tools=[change_seat],
    handoffs=["triage"],
)
triage = Agent(
    "triage",
    system_prompt="Hand the customer to the right colleague.",
    deps_type=Bookings,
    handoffs=[faq, seats],
)


async def main() -> None:
    bookings, session = Bookings(), None
    async with Runtime():
        while text := await asyncio.to_thread(input, "> "):
            async for event in triage.stream(text, session=session, deps=bookings):
                if isinstance(event, HandedOff):
                    print(f"[{event.source} -> {event.target}]")
                elif isinstance(event, Finished):
                    print(f"{event.agent}: {event.output}")
                    session = event.session_id


if __name__ == "__main__":
    asyncio.run(main())
