"""An answer of "always", which approves the like of a call for as long as its tree exists."""

from msgspec.structs import replace

from retinue.core.interactions import Answer, Interaction
from retinue.definitions.rules import checked_rules
from retinue.errors import Refused
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle, rules


def with_rules(tx: Transaction, asked: Interaction, answer: Answer) -> Answer:
    """The answer as it is stored: with the rules that it stands for, which must cover the call."""
    given = asked.always if isinstance(answer.always, bool) else answer.always
    if not (answer.approved and asked.actions and given):
        raise Refused('"always" does not apply to this answer.', code="INVALID_ANSWER")
    answer = replace(answer, always=checked_rules(list(given)))
    if not _covers(tx, asked, [answer]):
        message = f"{', '.join(given)} would not allow this call. Give a rule that does."
        raise Refused(message, code="INVALID_ANSWER")
    return answer


def apply_to(tx: Transaction, waiting: list[Interaction], standing: list[Answer]) -> None:
    """Approve those that are covered. Each is recorded, in the name of who allowed it."""
    for asked in waiting:
        if asked.actions and _covers(tx, asked, standing):
            by = next((each.by for each in standing if _covers(tx, asked, [each])), standing[-1].by)
            answer = Answer(True, "It is always allowed.", by=by)
            lifecycle.resolve(tx, tx.session(asked.session_id), asked.id, answer)


def _covers(tx: Transaction, asked: Interaction, answers: list[Answer]) -> bool:
    allowed = [
        rule for each in answers if not isinstance(each.always, bool) for rule in each.always
    ]
    workspace = tx.running_turn(tx.session(asked.session_id)).spec.scope.workspace
    return all(rules.allows(allowed, action, workspace) for action in asked.actions)
