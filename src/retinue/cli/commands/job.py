import sys
import time
from typing import Any

import click

from retinue.cli import turns
from retinue.cli.client import call, folder
from retinue.cli.options import json_option, read_prompt, timeout_option, turn_options
from retinue.cli.output import (
    EXIT_CODES,
    duration,
    how_to_answer,
    one_line,
    out,
    out_json,
    out_table,
    plain,
    say,
)
from retinue.cli.piping import with_piped_input
from retinue.core.views import Job, JobReport
from retinue.service import operations


@click.group("job")
def command() -> None:
    """Run agents and shell commands in the background, in groups."""


@command.command("run")
@click.argument("words", nargs=-1, required=True, metavar="PROMPT|COMMAND")
@click.option(
    "--agent", metavar="TARGET|FILE", help="Give it the prompt. Without one, run a command."
)
@click.option("--target", "entry", help="What to run, if the file has several teams or agents.")
@click.option("--group", help="Outside a session, a group belongs to the working folder.")
@turn_options
@json_option
def run(words: tuple[str, ...], agent: str | None, as_json: bool, **options: Any) -> None:
    """Start a job, and print its id. Give a COMMAND in quotes, or as words after --."""
    import shlex

    if agent and len(words) > 1:
        raise click.UsageError("put the prompt in quotes.")
    read = with_piped_input if agent else read_prompt
    prompt = read(words[0]) if len(words) == 1 else shlex.join(words)
    job = turns.give(operations.RunJob(prompt=prompt, agent=agent, **options))
    out_json(job) if as_json else out(job.job_id)


@command.command("list")
@click.option("--group", help="Only this group.")
@json_option
def listing(group: str | None, as_json: bool) -> None:
    """List this session's jobs, or, outside one, this folder's."""
    jobs = call(operations.ListJobs(group, folder()))
    if as_json:
        out_json(jobs)
    elif jobs:
        out_table([("JOB", "GROUP", "STATE", "TIME", "TARGET", "TITLE"), *map(_row, jobs)])
    else:
        say("No jobs.")


@command.command("result")
@click.argument("id")
@json_option
def result(id: str, as_json: bool) -> None:
    """Print a job's output, or what there is of it while the job runs."""
    job = call(operations.GetJob(id))
    out_json(job) if as_json else _print(job)
    sys.exit(0 if job.outcome == "pending" else EXIT_CODES[job.outcome])


@command.command("wait")
@click.argument("id", required=False)
@click.option("--group", help="Wait for all its jobs. Each is printed, failures first.")
@timeout_option
@json_option
def wait(id: str | None, group: str | None, timeout: float | None, as_json: bool) -> None:
    """Wait for a job or a group. The exit code is not 0 if any job failed."""
    began = time.monotonic()
    jobs = call(operations.WaitForJobs(id, group, folder(), timeout))
    asked = [interaction for job in jobs for interaction in job.interactions]
    if asked and turns.is_attended():
        say("\n".join(map(how_to_answer, asked)))
        left = timeout and max(0, timeout - (time.monotonic() - began))
        jobs = call(operations.WaitForJobs(id, group, folder(), left, attended=True))
    states = [job.state for job in jobs]
    if as_json:
        out_json(jobs if group else jobs[0])
    elif group:
        out("\n\n".join(map(_section, jobs)))
        counts = (f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        say(f"{group}: {', '.join(counts)}.")
    else:
        _print(jobs[0])
    if not group:
        sys.exit(EXIT_CODES[jobs[0].outcome])
    is_over = all(job.outcome != "pending" for job in jobs)
    sys.exit(EXIT_CODES["pending"] if not is_over else int("failed" in states))


def _row(job: Job) -> tuple[str, ...]:
    elapsed = duration((job.ended_at or time.time()) - job.started_at)
    names = (one_line(job.target, 40), one_line(job.title, 60))
    return (job.job_id, one_line(job.group), job.state, elapsed, *names)


def _print(job: JobReport) -> None:
    if output := job.output:
        out(output, end="" if output.endswith("\n") else "\n")
    if job.outcome != "result":
        say(_cause(job))


def _section(job: JobReport) -> str:
    heading = f"## {plain(job.title)} ({job.state}, {job.job_id})"
    cause = None if job.outcome == "result" else _cause(job)
    return "\n".join(filter(None, (heading, cause, job.output.rstrip("\n"))))


def _cause(job: JobReport) -> str:
    asked = map(how_to_answer, job.interactions)
    return "\n".join((f"{job.outcome}: {job.error}", *asked))
