"""The five strategies."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from retinue.core.outcomes import Outcome
from retinue.engines.orchestration.blackboard import Blackboard, Contribution, Member, handed_over
from retinue.engines.orchestration.planning import Item, is_plan, plan_request, read_plan
from retinue.engines.orchestration.routing import by_rule, read_choice
from retinue.engines.workflow.context import in_batches
from retinue.errors import RetinueError


async def sequential(board: Blackboard) -> str:
    """Each participant works in order and sees what came before."""
    work: list[Contribution] = []
    for participant in board.participants:
        work.append(await board.ask(board.member(participant.name), work))
        answer = work[-1].require()
    return answer


async def parallel(board: Blackboard) -> str:
    """All get the same input, and an aggregator may make one answer of theirs."""
    work = await in_batches(board.ask, board.participants, board.settings.max_concurrency)
    return await board.conclude(work, "Combine the contributions into one answer to the task.")


async def router(board: Blackboard) -> str:
    """A rule picks one participant, or else the router does, or else the default takes it."""
    name, source = by_rule(board.settings.router_rules, board.task), None
    if not name and (member := board.coordinator):
        names = [each.name for each in board.participants]
        request = f"Who should handle the task?\n{board.choices()}\n\nReply with one name only."
        name = await board.consult(member, request, partial(read_choice, names=names), "choice")
        source = member.name
    if not (name := name or board.default_route):
        raise RetinueError("no router rule matches the input. Set router_agent or default.")
    return (await board.ask(board.member(name), handoffs=[(source, board.task)])).require()


async def hierarchical(board: Blackboard) -> str:
    """The manager plans, each worker starts as soon as it can, and the manager answers."""
    manager, slots = board.coordinator, asyncio.Semaphore(board.settings.max_concurrency)
    assert manager
    names = [each.name for each in board.participants]
    request = plan_request(board.choices(), names[0])
    plan = await board.consult(manager, request, partial(read_plan, workers=names), "plan")
    members = _seats(board, plan)

    async def work(item: Item) -> Contribution:
        member, subject = members[item], f"item {item.id}"
        needed = [await jobs[each] for each in _prerequisites(item, plan)]
        if failed := next((each for each in needed if not each.ok), None):
            cause = f"it did not start, because {failed.subject} failed."
            return Contribution(member, Outcome("failed", error=cause), subject)
        handoffs = [(manager.name, item.task), *handed_over(jobs[i].result() for i in item.needs)]
        async with slots:
            part = f"Your part: {item.task}"
            return await board.ask(member, needed, part, subject=subject, handoffs=handoffs)

    jobs = {item: asyncio.create_task(work(item)) for item in plan}
    done = await asyncio.gather(*jobs.values())
    request = "The work is done. Write the final answer to the task from it."
    answer = await board.conclude(done, request)
    if is_plan(answer, names):  # a small model keeps to its last format, until it starts afresh
        fresh = Member(manager.name, manager.role, "answer", manager.model)
        answer = (await board.ask(fresh, done, request, handoffs=())).require()
    return answer


async def debate(board: Blackboard) -> str:
    """Debaters speak in turn for some rounds, and a judge may rule. One that fails drops out."""
    said: list[Contribution] = []
    debaters, rounds = list(board.participants), board.settings.rounds
    for number in range(1, rounds + 1):
        for debater in list(debaters):
            request = f"Round {number} of {rounds}. Keep to your own side and instructions."
            said.append(await board.ask(debater, said, request, subject=f"round {number}"))
            if not said[-1].ok:
                debaters.remove(debater)
    return await board.conclude(said, "Weigh the arguments and give your verdict.")


def _seats(board: Blackboard, plan: list[Item]) -> dict[Item, Member]:
    """An item that follows from its worker's earlier one continues that session."""
    members: dict[Item, Member] = {}
    latest: dict[Member, Item] = {}
    for item in plan:
        own = (members[i] for i in _prerequisites(item, plan) if latest[members[i]] is i)
        fresh = Member(item.agent, board.member(item.agent).role, f"item {item.id}")
        members[item] = next((member for member in own if member.name == item.agent), fresh)
        latest[members[item]] = item
    return members


def _prerequisites(item: Item, plan: list[Item]) -> list[Item]:
    """All that an item needs, directly or not, in the order of the plan."""
    needed = set(item.needs)
    for each in reversed(plan):
        if each in needed:
            needed.update(each.needs)
    return [each for each in plan if each in needed]


STRATEGIES: dict[str, Callable[[Blackboard], Coroutine[Any, Any, str]]] = {
    each.__name__: each for each in (sequential, parallel, router, hierarchical, debate)
}
