"""Review the files of a git repository in parallel, and merge the findings into one report.

Run it from the repository, with a glob as the task:

    retinue run PATH/TO/review.py:review "src/*.py"
"""

import subprocess

from retinue import Agent, workflow

reviewer = Agent(
    "reviewer",
    system_prompt="Read the file and list its real bugs, each with its line. If none, say so.",
    tools=["read_file", "search_files"],
    permission_mode="read-only",
)
editor = Agent(
    "editor",
    system_prompt="Merge these reviews into one report, worst first. List files left unreviewed.",
)


def tracked_files(pattern: str) -> list[str]:
    listing = subprocess.check_output(["git", "ls-files", "-z", "--", pattern], text=True)
    return listing.split("\0")[:-1]


@workflow
async def review(ctx, pattern):
    """Review the files that match a glob."""
    if not (files := await ctx.step(tracked_files, pattern)):
        return f"No tracked file matches {pattern}."
    reviews = await ctx.map(reviewer, [f"Review {file}" for file in files], concurrency=8)
    sections = [
        f"## {file}\n{each.output if each.outcome == 'result' else f'Not reviewed: {each.error}'}"
        for file, each in zip(files, reviews, strict=True)
    ]
    return await ctx.run(editor, "\n\n".join(sections))
