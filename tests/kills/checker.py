"""Judges a round from the outside: by requests, effects, answers and the repository."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from support.scripts import git

from kills import model
from kills.app import ITEMS, SECRET, USERS


@dataclass
class Evidence:
    repository: Path
    requests: list = field(default_factory=list)
    forked: list = field(default_factory=list)
    """The requests of the forks, which are not among the others."""
    batched: list = field(default_factory=list)
    """Every request of every batch that was made, answered or not."""
    told: list = field(default_factory=list)
    """What the program said, in order: a kind, a name and a value."""
    kills: int = 0

    def of(self, kind):
        found = defaultdict(list)
        for each in self.told:
            if each[0] == kind:
                found[each[1]].append(each[2])
        return found

    def hangups(self, user):
        """How many of the lead's children had a tool under way at four kills in a row."""
        return sum(len(model.hung_up(seen)) for seen in self.conversations()[f"{user}.lead"][-1:])

    def conversations(self):
        found = defaultdict(list)
        for seen in self.requests:
            if not model.is_for_summary(seen):
                found[model.name_of(seen)].append(seen)
        return found


def faults(evidence):
    rules = [failures, forks, histories, effects, approvals, steps, middleware]
    rules += [] if evidence.of("failed") else [results, batches, repository]
    return [fault for rule in rules for fault in rule(evidence)]


def results(evidence):
    """Each child's work arrives once, and an answer never changes."""
    for user in USERS:
        work = [*model.LEAVES, *model.CODERS, "desk", "job"]
        work += [f"page{n}" for n in range(model.PAGES)] + [f"item{n}" for n in range(ITEMS)]
        expected = model.stated(sorted(f"{user}.{each}" for each in work))
        if (given := set(evidence.of("result")[user])) != {expected}:
            yield f"{user}'s result was {given}"
        if (given := set(evidence.of("forked")[user])) != {f"#{user}.fork"}:
            yield f"{user}'s fork gave {given}"


def failures(evidence):
    """A run may end early only because its step was under way at four kills in a row."""
    for user, causes in evidence.of("failed").items():
        yield from (f"{user}'s run failed: {c}" for c in causes if not c.startswith("hangup"))


def forks(evidence):
    """Only the new message is sent, what needs worktrees of its own, and what had failed."""
    for seen in evidence.forked:
        is_owed = seen.model in ("lead", "leaf", "scribe") and any(map(evidence.hangups, USERS))
        if seen.model not in ("closer", "manager", "coder") and not is_owed:
            yield f"{model.name_of(seen)} was not reused"


def histories(evidence):
    """Calls have ids that never repeat, so a stored reply that is requested again shows here."""
    for name, requests in evidence.conversations().items():
        for earlier, later in pairwise(requests):
            if earlier.model == "scribe":
                if not set(model.heard(earlier)) <= set(model.heard(later)):
                    yield f"{name} lost a fact in a compaction"
            elif _said(later)[: len(_said(earlier))] != _said(earlier):
                yield f"{name}'s history did not only grow"
            if (earlier.model, later.model) == ("billing", "desk"):
                yield f"{name}'s handoff was undone"


def effects(evidence):
    """An effect happens at most once, and the model is told the truth about it."""
    acted = evidence.of("act")
    for name, users in acted.items():
        if users != [name.partition(".")[0]]:
            yield f"{name} was done for {users}"
    for name, result in _results_of_effects(evidence):
        did = re.search(r"did (\w+\.\S+)", result)
        if did and did[1] not in acted:
            yield f"{name} was reported, and not done"
        if not did and "unknown" not in result and not name.endswith("denied"):
            yield f"{name} gave: {result}"
    for name, keys in evidence.of("read").items():
        if name not in USERS and len(set(keys)) > 1 and not evidence.hangups(name.split(".")[0]):
            yield f"{name} was read by more than one call"
    jobs = evidence.repository.with_name("shell-jobs")
    for user, count in Counter(jobs.read_text().split() if jobs.exists() else ()).items():
        if count > 1:
            yield f"{user}'s shell job ran {count} times"


def approvals(evidence):
    asked = set()
    for kind, name, _ in evidence.told:
        is_paid = name.endswith(("approved", "by-hand"))
        if kind == "asked":
            asked.add(name)
        elif kind == "act" and name.endswith(("denied", "edited")):
            yield f"{name} was done as the model wanted"
        elif kind == "act" and is_paid and name.removesuffix("-by-hand") not in asked:
            yield f"{name} was done unasked"
    for name, ids in evidence.of("asked").items():
        if len(set(ids)) > len(dict(ids)):
            yield f"{name} was asked about twice in one tree"


def steps(evidence):
    """A workflow's step may run again only until its value has been used."""
    conversations = evidence.conversations()
    for user, numbers in evidence.of("draw").items():
        for seen in conversations[f"{user}.closer"]:
            if f"drew={numbers[-1]} wanted=True" not in seen.task:
                yield f"{user} drew {numbers}, and the closer got: {seen.task}"


def batches(evidence):
    paid = Counter((model.name_of(seen), seen.steps) for seen in evidence.batched)
    wanted = {(f"{user}.item{n}", step) for user in USERS for n in range(ITEMS) for step in (0, 1)}
    if paid != Counter(wanted):
        yield f"the batches held {paid}"
    if sum(seen.model == "item" for seen in evidence.requests) != len(evidence.batched):
        yield "an item was sent outside a batch"


def middleware(evidence):
    for seen in evidence.requests:
        text = json.dumps(seen.body)
        if SECRET in text:
            yield f"{model.name_of(seen)} was sent the secret"
        if all(re.search(rf"\b{user}\b", text) for user in USERS):
            yield f"{model.name_of(seen)} was sent both users' work"
    for name, result in _results_of_effects(evidence):
        if (
            re.search(r"did \w+\.", result)
            and result.count(f"{name.partition('.')[0]}'s guard") != 1
        ):
            yield f"{name} did not pass the guard once: {result}"


def repository(evidence):
    folder = evidence.repository
    files = sorted(f"{user}.{coder}" for user in USERS for coder in model.CODERS)
    added = git(folder, "log", "--no-merges", "--format=", "--name-only", "main").split()
    if sorted(added) != ["README", *files]:
        yield f"main's commits added {added}"
    if changes := git(folder, "status", "--porcelain"):
        yield f"the checkout has changes: {changes}"
    if (branches := git(folder, "branch")) != "* main":
        yield f"branches are left: {branches}"
    if "\n" in (worktrees := git(folder, "worktree", "list")):
        yield f"worktrees are left: {worktrees}"
    git(folder, "fsck")


def _said(seen):
    return [message for message in seen.messages if message["role"] != "system"]


def _results_of_effects(evidence):
    for requests in evidence.conversations().values():
        last = requests[-1]
        results = {each.get("tool_call_id"): each["content"] for each in last.messages}
        for each in model.calls_in(last):
            if each["function"]["name"] in ("act", "pay"):
                yield json.loads(each["function"]["arguments"])["name"], results[each["id"]]
