"""Each operation gives each kind of caller the same answer, or refusal, through every interface."""

from string import Template

import msgspec
import pytest
from contract import wires
from contract.row import Loosely
from contract.rows import ROWS
from contract.world import CALLERS, World
from support.batch_provider import BatchProvider
from support.daemons import stop_daemons
from support.homes import use_scratch_home
from support.server import Server

from retinue.cli.output import as_data
from retinue.core.views import Page
from retinue.service.operations import answer_type
from retinue.service.table import OPERATIONS

STATUSES = {"FORBIDDEN": 403, "NOT_FOUND": 404}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    user = tmp_path_factory.mktemp("h")
    with pytest.MonkeyPatch.context() as patch, BatchProvider() as provider:
        use_scratch_home(patch, user, tmp_path_factory.mktemp("work"))
        for name, value in provider.environ.items():
            patch.setenv(name, value)
        with Server() as server:
            made = World(server, provider)
            yield made
            made.close()
            stop_daemons(user)


@pytest.fixture(autouse=True)
def home():
    """The tests of this module share the home of `world`."""


def filled(template, values):
    if isinstance(template, dict):
        return {key: filled(value, values) for key, value in template.items()}
    if isinstance(template, list | tuple):
        return [filled(each, values) for each in template]
    if not isinstance(template, str):
        return template
    whole = values.get(template[1:]) if template.startswith("$") else None
    return whole or Template(template).substitute(values)


def as_shown(name, data):
    """An answer in the form that lists, commands and routes give it."""
    answer = msgspec.convert(data, answer_type(OPERATIONS[name]))
    shown = as_data(answer.items if isinstance(answer, Page) else answer)
    return msgspec.json.decode(msgspec.json.encode(shown))


def expectation(row, caller):
    for kind in ("allowed", "apart"):
        if caller in getattr(row, kind).split():
            return kind
    return "NOT_FOUND" if caller in row.hidden.split() else row.refusal


def check(world, row, expected, said, made):
    is_allowed = expected == "allowed"
    if expected in ("allowed", "apart"):
        assert not said.refusal, said.text
    else:
        assert said.refusal in (True, expected, STATUSES.get(expected)), said.text
    if row.effect:
        assert row.effect(world, made) == is_allowed
    elif not said.refusal:
        assert (filled(row.shows, made) in said.text) == is_allowed, said.text


def same_refusal(reference, said):
    if "only a person can" in reference.text:  # the command line says so by the command's name
        return "only a person can" in said.text
    return reference.text.lower() in said.text.lower()


def test_every_operation_has_its_row():
    assert ROWS.keys() == OPERATIONS.keys()


@pytest.mark.parametrize("name", ROWS)
def test_every_interface_agrees(world, name, subtests):
    row = ROWS[name]
    made = row.given(world)
    for caller in CALLERS:
        client, expected = world.clients[caller], expectation(row, caller)
        uses_it_up = row.effect and expected in ("allowed", "apart")
        with subtests.test(caller=caller):
            reference = wires.operate(client, name, filled(row.data, made))
            check(world, row, expected, reference, made)
        for interface in client.interfaces:
            spelling = getattr(row, interface)
            if not spelling:
                continue
            is_loose = isinstance(spelling, Loosely)
            made = row.given(world) if uses_it_up else made
            with subtests.test(caller=caller, interface=interface):
                spelled = filled(spelling.spelling if is_loose else spelling, made)
                said = getattr(wires, interface)(client, spelled, made)
                check(world, row, expected, said, made)
                if said.refusal and not is_loose:
                    assert same_refusal(reference, said), (reference.text, said.text)
                elif said.data is not None and not (is_loose or row.effect):
                    assert said.data == as_shown(name, reference.data)
        made = row.given(world) if uses_it_up else made
