"""What `approve`, `deny` and `answer` share."""

from typing import Any

from retinue.cli.output import out_json, say


def respond(id: str, answer: Any, done: str, as_json: bool) -> None:
    from retinue.cli.local import person, remind_to_resume, with_runtime
    from retinue.library.runtime import Runtime

    async def work(runtime: Runtime) -> None:
        interaction = await runtime.respond(id, answer, by=person())
        if as_json:
            out_json({"interaction_id": interaction.id, "session_id": interaction.session_id})
        else:
            say(f"{done} {interaction.id}.")
        await remind_to_resume(runtime, interaction.root_id)

    with_runtime(work)
