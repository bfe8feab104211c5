import click

from retinue.cli.answering import respond
from retinue.cli.options import json_option


@click.command("answer")
@click.argument("id")
@click.argument("pairs", nargs=-1, metavar="QUESTION=VALUE...")
@json_option
def command(id: str, pairs: tuple[str, ...], as_json: bool) -> None:
    """Answer a form. Repeat a question to choose several of its options."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        question, equals, value = pair.partition("=")
        if not equals:
            raise click.UsageError(
                f'write QUESTION=VALUE, not "{pair}". "retinue pending" lists the questions.'
            )
        values.setdefault(question, []).append(value)
    answers = [{"question_id": q, "value": v if len(v) > 1 else v[0]} for q, v in values.items()]
    respond(id, {"answers": answers}, "Answered", as_json)
