"""Approvals and forms. They are stored, so that any process can answer one, at any later time."""

import json
import os
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from retinue.core.events import Asked
from retinue.core.interactions import Answer, Approve, Deny, Interaction, Question
from retinue.core.records import SessionRow
from retinue.core.values import storable
from retinue.errors import Conflict, Refused, suggestion
from retinue.journal.transaction import Transaction
from retinue.tree import lifecycle

MAX_ANSWER_CHARACTERS = 100_000


def ask(
    tx: Transaction, session: SessionRow, key: str, draft: Interaction, timeout: float | None
) -> Interaction:
    """Open an interaction, or return the one that this session opened under `key`."""
    if asked := tx.interactions.with_key(session.id, key):
        return asked
    interaction = replace(
        draft,
        id=os.urandom(8).hex(),
        session_id=session.id,
        root_id=session.root,
        path=tuple(tx.session(id).agent for id in session.lineage),
        turn=_root_turn(tx, session),
        created=tx.now,
        deadline=tx.now + timeout if timeout else None,
    )
    tx.interactions.insert(session.app, key, interaction)
    tx.append(session.root, session.id, session.running, Asked(interaction))
    lifecycle.count_asks(tx, session, +1)
    if interaction.actions and (standing := tx.interactions.standing_answers(session.root)):
        from retinue.tree import standing_answers

        standing_answers.apply_to(tx, [interaction], standing)
    return interaction


def _root_turn(tx: Transaction, session: SessionRow) -> int:
    turn = tx.running_turn(session) if session.running else None
    while turn and turn.parent_turn:
        turn = tx.turn(turn.parent_turn)
    return turn.number if turn and turn.session == session.root else 0


def respond(tx: Transaction, interaction: Interaction, answer: Answer) -> None:
    """The first answer stands. Giving the same one again changes nothing."""
    if interaction.kind == "form" and answer.approved:
        answer = replace(answer, values=valid_values(interaction.questions, answer.values))
    if earlier := tx.interactions.answer(interaction.id):
        always = bool(earlier.always) if answer.always is True else earlier.always
        if replace(earlier, comment=answer.comment, by=answer.by, always=always) == answer:
            return
        verdict = "answered" if earlier.approved else "denied"
        detail = f": {earlier.comment}" if earlier.comment else "."
        message = f"interaction {interaction.id} was already {verdict} by {earlier.by}{detail}"
        raise Conflict(message, code="INTERACTION_ALREADY_ANSWERED")
    if answer.approved and interaction.deadline and interaction.deadline < tx.now:
        message = f"interaction {interaction.id} has timed out, which denies it."
        raise Conflict(message, code="INTERACTION_ALREADY_ANSWERED")
    if answer.always:
        _respond_always(tx, interaction, answer)
    else:
        lifecycle.resolve(tx, tx.session(interaction.session_id), interaction.id, answer)


def _respond_always(tx: Transaction, interaction: Interaction, answer: Answer) -> None:
    from retinue.tree import standing_answers

    answer = standing_answers.with_rules(tx, interaction, answer)
    lifecycle.resolve(tx, tx.session(interaction.session_id), interaction.id, answer)
    others = tx.interactions.pending_under(tx.session(interaction.root_id))
    standing_answers.apply_to(tx, [*others], tx.interactions.standing_answers(interaction.root_id))


def withdraw(tx: Transaction, interaction: Interaction, reason: str) -> Answer:
    """Deny it on the runtime's behalf, unless a person was quicker."""
    if not (answer := tx.interactions.answer(interaction.id)):
        answer = Answer(False, reason, by="runtime")
        lifecycle.resolve(tx, tx.session(interaction.session_id), interaction.id, answer)
    return answer


def to_answer(interaction: Interaction, given: Any, by: str) -> Answer:
    """Read a decision, a form's values, or either shape that the HTTP API takes."""
    answer = _read_answer(interaction, given)
    if answer.arguments is not None:
        answer = replace(answer, arguments=_edited_arguments(interaction, answer))
    if len(answer.comment) > MAX_ANSWER_CHARACTERS:
        raise _invalid("a comment has at most 100,000 characters.")
    return replace(answer, comment=storable(answer.comment), by=storable(answer.by or by))


def _read_answer(interaction: Interaction, given: Any) -> Answer:
    if isinstance(given, Answer | bool):
        return given if isinstance(given, Answer) else Answer(given)
    if isinstance(given, Approve):
        arguments: Any = given.arguments
        return Answer(True, given.comment, always=_always(given.always), arguments=arguments)
    if isinstance(given, Deny):
        return Answer(False, given.comment)
    if isinstance(given, str) and len(interaction.questions) == 1:
        return Answer(True, values={interaction.questions[0].id: given})
    if isinstance(given, Mapping):
        own_keys = {question.id for question in interaction.questions}
        if "decision" not in own_keys and given.get("decision") in ("approve", "reject"):
            for key in given.keys() - {"decision", "comment", "arguments", "always"}:
                raise _invalid(f'a decision has no "{key}", so that would have no effect.')
            approved, comment = given["decision"] == "approve", str(given.get("comment") or "")
            always, arguments = _always(given.get("always")), given.get("arguments")
            return Answer(approved, comment, always=always, arguments=arguments)
        if interaction.kind == "form":
            return Answer(True, values=_form_values(given))
    wanted = "values by question id" if interaction.kind == "form" else "approve or reject"
    raise _invalid(f"this {interaction.kind} takes {wanted}.")


def _always(given: Any) -> bool | tuple[str, ...]:
    if isinstance(given, bool | None):
        return bool(given)
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise _invalid('"always" is true, or a list of rules.')
    return tuple(given)


def _edited_arguments(interaction: Interaction, answer: Answer) -> dict[str, Any] | None:
    """Given as values or as JSON text. Returns None if they are the model's own."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import SchemaError, best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not answer.approved:
        raise _invalid("a denied call does not run, so it takes no arguments.")
    given: Any = answer.arguments
    try:
        if not isinstance(given, str):
            given = json.dumps(given, default=to_jsonable_python, allow_nan=False)
        arguments = msgspec.json.decode(given, type=dict[str, Any])
    except (TypeError, ValueError, RecursionError) as error:
        raise _invalid(f"the arguments must be a JSON object: {error}.") from None
    if json.dumps(arguments, sort_keys=True) == json.dumps(interaction.arguments, sort_keys=True):
        return None
    if answer.always:
        raise _invalid('an edit is for this one call, so it cannot go with "always".')
    if (schema := interaction.parameters) is None:
        raise _invalid(f"this {interaction.kind} cannot be edited. Answer it as it stands.")
    validator = validator_for(schema, Draft202012Validator)
    try:
        validator.check_schema(schema)
        fault = best_match(validator(schema, registry=Registry()).iter_errors(arguments))
    except (SchemaError, Unresolvable):
        raise _invalid("the tool's schema is faulty, so an edit cannot be checked.") from None
    if fault:
        place = ".".join(map(str, fault.absolute_path)) or "arguments"
        raise _invalid(f"{interaction.tool} cannot take that. {place}: {fault.message[:300]}.")
    return arguments


def _form_values(given: Mapping[str, Any]) -> dict[str, Any]:
    listed = given.get("answers")
    if len(given) > 1 or not isinstance(listed, list):
        return dict(given)
    if not all(isinstance(item, Mapping) for item in listed):
        return dict(given)
    values = {str(item.get("question_id")): item.get("value") for item in listed}
    if len(values) < len(listed):
        raise _invalid("a question is answered twice.")
    return values


def valid_values(questions: tuple[Question, ...], values: Mapping[str, Any]) -> dict[str, Any]:
    ids = [question.id for question in questions]
    for id in values:
        if id not in ids:
            raise _invalid(f'the form has no question "{id}".{suggestion(str(id), ids)}')
    valid = {}
    for question in questions:
        value = values.get(question.id)
        if value in (None, "", []):
            if question.required:
                raise _invalid(f'"{question.id}" needs an answer: {question.label}')
            continue
        many = question.type == "multiselect"
        choices = value if many and isinstance(value, list) else [value]
        for choice in choices:
            if not isinstance(choice, str) or len(choice) > MAX_ANSWER_CHARACTERS:
                raise _invalid(f'"{question.id}" takes text of at most 100,000 characters.')
            if question.type != "text" and choice not in question.options:
                options = ", ".join(question.options)
                raise _invalid(f'"{choice}" is not an option of "{question.id}": {options}.')
        valid[question.id] = list(dict.fromkeys(choices)) if many else storable(choices[0])
    return valid


def _invalid(message: str) -> Refused:
    return Refused(message, code="INVALID_ANSWER")
