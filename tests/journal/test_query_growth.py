"""What a turn asks of the store does not grow with the turns before it."""

from retinue import Agent, Runtime
from retinue.journal import sqlite
from retinue.testing import ScriptedModel, call


async def test_a_late_turn_takes_no_more_of_sqlites_steps_than_an_early_one(monkeypatch):
    steps, connect = [], sqlite.connect

    def counting(*args):
        connection = connect(*args)
        connection.set_progress_handler(lambda: steps.append(None), 10)
        return connection

    def lead(request):
        return call("spawn_helper", task="Help.") if len(request.items) == 1 else "Done."

    monkeypatch.setattr(sqlite, "connect", counting)
    helper = Agent("helper", model=ScriptedModel(lambda request: "Helped."))
    agent, costs = Agent("lead", model=ScriptedModel(lead), delegates=[helper]), []
    async with Runtime() as runtime:
        session = (await runtime.run(agent, "Begin.")).session_id
        assert len(await runtime.session(session).tree()) == 2
        for _ in range(200):
            steps.clear()
            async for _event in runtime.stream(agent, "More.", session=session):
                pass
            costs.append(len(steps))

    assert 0 < min(costs[-20:]) < 1.2 * min(costs[5:25])
