"""Finding the stored step that a function asks for again, and never one that only looks like it."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from retinue.core.events import StepEnded
from retinue.engines.workflow import values
from retinue.engines.workflow.inputs import Inputs
from retinue.errors import RetinueError

Digests = Mapping[str, str]


@dataclass
class AskedStep:
    name: str
    call: "partial[Any]"
    inputs: dict[str, str]
    """Empty if it has a key."""
    key: str
    """What it is stored under if it is new."""
    given_key: str | None
    live: Inputs
    """The things themselves, which may change."""
    is_async: bool

    def given(self) -> str:
        """See `StepEnded.given`. The object of a method is left out, since steps change it."""
        if self.given_key is None:
            return ""
        digests = sorted(self.live.changed_since({}).items())
        return values.key_digest(*(d for slot, d in digests if not slot.startswith("self")))


class StoredSteps:
    """Each is given out once. Among equal ones, the first that was asked for comes first."""

    def __init__(self, steps: Collection[StepEnded], usable: Callable[[StepEnded], bool]) -> None:
        """One that is not `usable` has to run again, but still tells what steps change."""
        self.unclaimed = {step.key: step for step in steps if usable(step)}
        self._equal: dict[tuple[object, ...], deque[str]] = {}
        self._states: dict[str, str] = {}
        """For each state of something that steps changed, an earlier state of the same thing."""
        self._unidentified: set[str] = set()
        self._occurrences = Counter[str]()
        self._keys = set(self.unclaimed)
        self._restored: set[str] = set()
        for step in sorted(self.unclaimed.values(), key=_occurrence):
            if step.inputs is None:
                self._unidentified.add(step.name)
            elif step.inputs:
                self._equal.setdefault(_identity(step.name, step.inputs), deque()).append(step.key)
        for step in steps:
            for slot, after in step.changed.items():
                self._join(_state(slot, (step.inputs or {}).get(slot, "")), _state(slot, after))

    def claim(self, asked: AskedStep) -> StepEnded | None:
        if asked.given_key is not None:
            if asked.given_key not in self._keys:
                return self.unclaimed.pop(asked.key, None)
            if asked.given_key not in self.unclaimed:
                raise RetinueError(
                    f'key="{asked.given_key}" is one finished step, and is given twice.'
                )
            return self.unclaimed.pop(asked.given_key)
        equal = self._equal.get(_identity(asked.name, asked.inputs))
        while equal:
            if step := self.unclaimed.pop(equal.popleft(), None):
                return step
        if asked.name in self._unidentified and (step := self._claim_unidentified(asked)):
            return step
        return self._claim_changed(asked) if self._states else None

    def restore(self, step: StepEnded, asked: AskedStep) -> None:
        """Make the changes of a step that is skipped, unless its objects have had them."""
        if not step.changed or asked.given_key is not None:
            return
        now = asked.live.changed_since({})
        for slot, after in step.changed.items():
            present = now.get(slot, "")
            is_behind = present == (step.inputs or {}).get(slot, "")
            if present == after or not (is_behind or _state(slot, present) in self._restored):
                continue
            if slot in step.restores:
                asked.live.restore(slot, values.Stored(*step.restores[slot]))
            if slot in asked.live.changed_since(now | {slot: after}):
                raise RetinueError(
                    f'the finished step "{step.name}" changed its {slot}, and a replay cannot make '
                    "that change again. Have the step return what changed instead."
                    + self._how_to_reuse(step)
                )
            self._restored.add(_state(slot, after))

    def _cannot_tell(self, step: StepEnded, why: str) -> RetinueError:
        return RetinueError(
            f'the step "{step.name}" may be one that has already run, but {why}. It was not run.'
            + self._how_to_reuse(step)
        )

    def _how_to_reuse(self, step: StepEnded) -> str:
        later = (key for key, each in self.unclaimed.items() if each.name == step.name)
        keys = ", ".join(f'key="{key}"' for key in list(dict.fromkeys([step.key, *later]))[:200])
        return (
            " To go on, give each call of it a key of its own, and retry the run. These keys reuse "
            f"the finished calls, one each: {keys}. Any other key runs the step."
        )

    def _claim_changed(self, asked: AskedStep) -> StepEnded | None:
        """A replay skips steps, so what they change may be in any state that it has been in."""
        doubtful = None
        for step in self.unclaimed.values():
            if step.name != asked.name or not step.inputs:
                continue
            stored, slots = step.inputs, step.inputs.keys() | asked.inputs.keys()
            different = [slot for slot in slots if stored.get(slot) != asked.inputs.get(slot)]
            if not all(self._may_change(step, slot) for slot in different):
                continue
            if all(
                self._is_same(slot, stored.get(slot, ""), asked.inputs.get(slot, ""))
                for slot in different
            ):
                return self.unclaimed.pop(step.key)
            doubtful = doubtful or (step, different[0])
        if doubtful:
            step, slot = doubtful
            raise self._cannot_tell(step, f"its {slot}, which steps change, is not as they left it")
        return None

    def _may_change(self, step: StepEnded, slot: str) -> bool:
        stored = (step.inputs or {}).get(slot)
        return slot in step.changed or (stored is not None and _state(slot, stored) in self._states)

    def _is_same(self, slot: str, one: str, other: str) -> bool:
        return self._first_state(_state(slot, one)) == self._first_state(_state(slot, other))

    def _join(self, before: str, after: str) -> None:
        first = self._first_state(before)
        self._states[self._first_state(after)] = self._states[first] = first

    def _first_state(self, state: str) -> str:
        while (earlier := self._states.get(state, state)) != state:
            state = earlier
        return state

    def _claim_unidentified(self, asked: AskedStep) -> StepEnded | None:
        """Format 1 knew a step only by its name and the JSON of its arguments."""
        arguments, is_whole = values.arguments_as_json([asked.call.args, asked.call.keywords])
        digest = values.key_digest("step", asked.name, arguments)
        self._occurrences[digest] += 1
        if not (step := self.unclaimed.get(f"{digest}.{self._occurrences[digest]}")):
            return None
        is_plain = all(slot == "function" or slot.startswith("argument ") for slot in asked.inputs)
        if not (is_whole and is_plain):
            raise self._cannot_tell(
                step, "an older Retinue stored it without all that it depends on"
            )
        return self.unclaimed.pop(step.key)


def _identity(name: str, inputs: Digests) -> tuple[object, ...]:
    return name, *sorted(inputs.items())


def _occurrence(step: StepEnded) -> int:
    return int(step.key.rpartition(".")[2])


def _state(slot: str, digest: str) -> str:
    """An attribute holds values such as True, which say nothing of any other attribute."""
    _, dot, attribute = slot.partition(".")
    return f"{dot}{attribute} {digest}"
