"""What each agent's model replies. It depends on the request alone."""

import json
import re
from collections import Counter

from retinue.testing import call

PAGES = 8
LEAVES = ("leaf1", "leaf2", "leaf3")
PAYMENTS = ("approved", "denied", "edited")
CODERS = ("coder1", "coder2")


def name_of(seen):
    """Of the conversation. A request for a summary of some part may have none."""
    found = re.search(r"@([\w.]+)", "\n".join(seen.said))
    return found and found[1]


def facts_in(*texts):
    return sorted(re.findall(r"#([a-z]+\.\w+)", "\n".join(texts)))


def heard(seen):
    """Without the partial work of a child that hung up."""
    texts = (re.sub(r"(?s)Partial work:.*", "", text) for text in (*seen.said, *seen.results))
    return facts_in(*texts)


def stated(facts):
    return " ".join(f"#{fact}" for fact in facts)


def hung_up(seen):
    return re.findall(r"(\w+) ended without a result \(hangup", " ".join(seen.said + seen.results))


def is_for_summary(seen):
    return "Summarize this" in seen.system + seen.said[-1]


def reply(seen):
    name = name_of(seen)
    if is_for_summary(seen):
        return f"So far: {f'@{name}' if name else ''} {stated(sorted(set(heard(seen))))}"
    return ROLES[seen.model](seen, name, name.partition(".")[0])


def _leaf(seen, name, user):
    steps = [
        call("act", name=f"{name}_a"),
        [call("act", name=f"{name}_b"), call("read", name=user)],
    ]
    return steps[seen.steps] if seen.steps < len(steps) else f"#{name}"


def _acting_once(seen, name, user):
    has_acted = any(each["function"]["name"] == "act" for each in calls_in(seen))
    return f"#{name}" if has_acted else call("act", name=name)


def _desk(seen, name, user):
    if seen.steps:
        return call("hand_off_to_billing")
    return [call("pay", name=f"{user}.{each}") for each in PAYMENTS]


def _scribe(seen, name, user):
    known = sorted(set(heard(seen)))
    return call("read", name=f"{user}.page{len(known)}") if len(known) < PAGES else stated(known)


def _lead(seen, name, user):
    asked = [json.loads(each["function"]["arguments"]).get("id") for each in calls_in(seen)]
    if owed := Counter(hung_up(seen)) - Counter(asked):
        return [call("manage_children", action="follow_up", id=id, text="Go on.") for id in owed]
    if seen.steps:
        return stated(heard(seen))
    leaves = [call("spawn_leaf", task=f"@{user}.{each}", background=True) for each in LEAVES]
    return leaves + [call(f"spawn_{each}", task=f"@{user}.{each}") for each in ("desk", "scribe")]


def _coder(seen, name, user):
    if seen.results and "unknown" not in seen.results[-1]:
        return f"#{name}"
    return call("write_file", path=name, content=name)


def _manager(seen, name, user):
    if not seen.steps:
        return [call("spawn_coder", task=f"@{user}.{each}") for each in CODERS]
    if seen.steps == 1:
        branches = re.findall(r"retinue/coder-\w+", "\n".join(seen.results))
        return call("merge_changes", ids=sorted(set(branches)), verify="test -f README")
    return stated(heard(seen))


def _crew(seen, name, user):
    if not seen.steps:
        return call("spawn_foreman", task=user)
    return stated(heard(seen)) or "Waiting."


def _closer(seen, name, user):
    return stated(heard(seen))


def calls_in(seen):
    return [each for message in seen.messages for each in message.get("tool_calls", [])]


ROLES = {
    "leaf": _leaf,
    "item": _acting_once,
    "billing": _acting_once,
    "desk": _desk,
    "scribe": _scribe,
    "lead": _lead,
    "coder": _coder,
    "manager": _manager,
    "crew": _crew,
    "closer": _closer,
}
