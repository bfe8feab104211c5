"""Rows for sessions' worktrees."""

from pathlib import Path

from support.scripts import repository

from contract.row import ID, Row, reading


def changed(world):
    """A finished child, with a branch in a repository of its own."""
    word = world.word()
    folder = repository(Path(world.folder, word), {"file": ""})
    script = f"touch {word}; retinue session return --finish done"
    given = {"target": "sh", "prompt": script, "worktree": True, "folder": str(folder)}
    id = world.do("start-session", "parent", **given)["session_id"]
    worktree = world.do("wait", id=id)["worktree"]
    return {"id": id, "word": word, "repository": str(folder), "worktree": worktree}


def is_merged(world, made):
    return Path(made["repository"], made["word"]).exists()


ROWS = {
    "get-changes": reading(changed, data=ID, cli="diff $id --json"),
    "merge-changes": Row(
        {"ids": ["$id"]},
        changed,
        "person admin operator parent",
        "outsider stranger",
        effect=is_merged,
    ),
    "list-worktrees": Row(
        {}, changed, "person admin reader operator parent", apart="outsider stranger"
    ),
    "remove-worktrees": Row(
        {"ids": ["$id"]},
        changed,
        "person admin operator",
        "outsider",
        effect=lambda world, made: not Path(made["worktree"]).exists(),
    ),
}
