"""A small team whose every request and side effect can be counted."""

import itertools
import re
from collections import Counter

from retinue import Agent
from retinue.core.events import Message, Reply
from retinue.testing import ScriptedModel, call
from support.trees import results, steps


class Desk:
    """A lead has two researchers look things up, and a writer write them up.

    Like a real model's, no two of its replies are alike.
    """

    def __init__(self):
        self.effects, self.sent, self._noise = [], Counter(), itertools.count()

        def lookup(topic: str) -> str:
            """Look a topic up."""
            self.effects.append(topic)
            return f"notes on {topic}"

        self.lookup = lookup

    def model(self, name, script):
        def counted(request):
            self.sent[name] += 1
            return script(request)

        return ScriptedModel(counted, usd=0.01)

    def noisy(self, text):
        return f"{text} ~{next(self._noise)}"

    def researcher(self, **fields):
        def script(request):
            if not steps(request):
                return call("lookup", topic=request.items[-1].text)
            return self.noisy(request.items[-1].text)

        fields = {"model": self.model("researcher", script), "tools": [self.lookup]} | fields
        return Agent("researcher", **fields)

    def writer(self, prompt="Write.", name="writer"):
        model = self.model(name, lambda r: self.noisy(f"{r.system} {r.items[-1].text}"))
        return Agent(name, system_prompt=prompt, model=model)

    def lead(self, researcher=None, writer=None, **fields):
        def script(request):
            if not steps(request):
                return [call("spawn_researcher", task=topic) for topic in ("cats", "dogs")]
            if steps(request) == 1:
                return call("spawn_writer", task=" & ".join(results(request)))
            return request.items[-1].text

        delegates = [researcher or self.researcher(), writer or self.writer()]
        return Agent("lead", model=self.model("lead", script), delegates=delegates, **fields)

    def forget(self):
        """What was sent and done since the last time."""
        seen = dict(self.sent), sorted(self.effects)
        self.sent.clear()
        self.effects.clear()
        return seen


NOTHING = ({}, [])


def told(request):
    return [item.text for item in request.items if isinstance(item, Message)]


def child_ids(request):
    said = " ".join(item.text for item in request.items if not isinstance(item, Reply))
    return list(dict.fromkeys(re.findall(r"\b[0-9a-f]{16}\b", said)))


async def child(runtime, root, agent, place=0):
    views = [view for view in await runtime.session(root).tree() if view.agent == agent]
    return runtime.session(views[place].id)
