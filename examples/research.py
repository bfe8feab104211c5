"""Plan, search in parallel, write, and revise until a judge is content. Kill it, and run it again.

Run: python examples/research.py "How do heat pumps fare in cold climates?"
"""

import sys

from pydantic import BaseModel

from retinue import Agent, Limits, WorkflowContext, workflow


class Report(BaseModel):
    summary: str
    markdown: str


class Verdict(BaseModel):
    passes: bool
    feedback: str


planner = Agent("planner", system_prompt="List 3 to 8 web searches.", output_type=list[str])
searcher = Agent(
    "searcher",
    system_prompt="Search for this, and sum up what you find, with sources.",
    tools=["web_search"],
)
writer = Agent("writer", system_prompt="Write a report from the notes.", output_type=Report)
judge = Agent("judge", system_prompt="Is every claim sourced?", output_type=Verdict)


@workflow(limits=Limits(tokens=1_000_000))
async def research(ctx: WorkflowContext, question: str) -> Report:
    searches = await ctx.map(searcher, await ctx.run(planner, question))
    notes = [each.output for each in searches if each.outcome == "result"]
    report = await ctx.run(writer, "\n\n".join([question, *notes]), conversation="report")
    for _ in range(3):
        verdict = await ctx.run(judge, report.markdown)
        if verdict.passes:
            break
        report = await ctx.run(writer, verdict.feedback, conversation="report")
    return report


if __name__ == "__main__":
    question = sys.argv[1]
    print(research.run_sync(question, id=question, allow=["web_search"]).output.markdown)
