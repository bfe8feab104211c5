"""Erasing a tree also erases what its coding agents wrote down of it in the home."""

import pytest
from support.coding import coder, shell, subagent
from support.programs import retinue

from retinue import Runtime


def files_with(home, word):
    files = (path for path in home.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(home)) for path in files if word in path.read_bytes())


@pytest.mark.parametrize("how", ["delete", "forget"])
async def test_an_accounts_transcripts_are_erased_and_other_sessions_go_on(
    engine, models, home, how
):
    retinue("auth", "add", "work", "--engine", engine, "--api-key", "-", input="key-of-work\n")
    models.script = {
        "zqada": [shell(engine, "echo zqada"), *subagent(engine, "zqadakid"), "Bye zqada"],
        "zqadakid": ["Found zqada"],
        "zqbob": ["Bye zqbob", "Again zqbob"],
    }
    async with Runtime() as runtime:
        agent = coder(engine)
        ada = await runtime.run(agent, "@@zqada", account="work", user="ada")
        bob = await runtime.run(agent, "@@zqbob", account="work", user="bob")
        assert any(name.startswith("accounts/") for name in files_with(home, b"zqada"))

        if how == "delete":
            await runtime.session(ada.session_id).delete()
        else:
            await runtime.forget(user="ada")
        assert files_with(home, b"zqada") == []
        await runtime.run(agent, "More", session=bob.session_id)
        assert "Bye zqbob" in models.requests[-1].text
